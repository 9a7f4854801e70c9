"""Logs: a constant message, then fields. Always one line, whatever a field holds."""

import contextlib
import json
import logging
import os
import select
import stat
import sys
import threading
from datetime import UTC, datetime

from webhook._rules.text import one_line

_MAX_FIELD_BYTES = 1024
_MAX_BACKLOG_BYTES = 2 * 1024 * 1024
_SECONDS_TO_FLUSH = 1
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = one_line(record.getMessage(), _MAX_FIELD_BYTES)
        fields = {key: _plain(value) for key, value in vars(record).items() if key not in _STANDARD}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            level = record.levelname.lower()
            return json.dumps(
                {"time": time, "level": level, "logger": record.name, "message": message, **fields}
            )
        pairs = (f"{key}={json.dumps(value)}" for key, value in fields.items())
        return " ".join([time, f"{record.levelname:7}", message, *pairs])


def _plain(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
    return one_line(text, _MAX_FIELD_BYTES)


class _BackgroundHandler(logging.Handler):
    """Writes from a thread, so that a reader who has stopped reading cannot stop the event loop.

    `QueueListener` writes one line each time it gets the GIL, which is too slow beside a busy
    loop, and it cannot be stopped while a write blocks.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._backlog = bytearray()
        self._dropped = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._write_forever, name="logs", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._line(record)
        except Exception:
            self.handleError(record)
            return
        with self._changed:
            if len(self._backlog) < _MAX_BACKLOG_BYTES:
                self._backlog += line
                self._changed.notify_all()
            else:
                self._dropped += 1

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, _SECONDS_TO_FLUSH)

    def _line(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(errors="backslashreplace")

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                lines = bytes(self._backlog)
            try:
                # Not through sys.stderr: Python cannot exit while a thread holds that one's lock.
                select.select([], [self._descriptor], [])  # in case it came to us non-blocking
                written = os.write(self._descriptor, lines)
            except OSError:
                written = len(lines)  # the reader has gone, so there is nobody to tell
            with self._changed:
                del self._backlog[:written]
                if self._dropped:
                    self._backlog += self._line(_dropped_record(self._dropped))
                    self._dropped = 0
                self._changed.notify_all()


def _dropped_record(lines: int) -> logging.LogRecord:
    message = "dropped log lines that were not read in time"
    record = logging.LogRecord(__name__, logging.WARNING, "", 0, message, None, None)
    record.lines = lines
    return record


def _handler() -> logging.Handler:
    with contextlib.suppress(AttributeError, OSError):  # standard error may be closed
        descriptor = sys.stderr.fileno()
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):  # a file waits for no reader
            return _BackgroundHandler(descriptor)
    return logging.StreamHandler(sys.stderr)


def flush() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()


def configure(level: str, log_format: str) -> None:
    handler = _handler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("webhook").setLevel(level.upper())
