"""Logs: a constant message, then fields. Always one line, whatever a field holds."""

import json
import logging
import sys
from datetime import UTC, datetime

from webhook._rules.text import one_line

_MAX_FIELD_BYTES = 1024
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


def configure(level: str, log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("webhook").setLevel(level.upper())
