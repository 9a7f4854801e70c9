"""One HTTP connection, and the limits on what it can cost us. docs/limits.md lists them.

uvicorn bounds neither the size of headers nor the time that a request takes to arrive, and an
ASGI application sees a request too late to do so. Hence this subclass of uvicorn's protocol.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

_MAX_HEADER_BYTES = 32 * 1024
_MAX_HEADERS = 100
# A review of an ordinary Node is smaller. Such a body is never refused for lack of room.
SMALL_BODY_BYTES = 64 * 1024
_LARGE_BODIES_BYTES = 32 * 1024 * 1024
_SECONDS_TO_SEND = 5  # the API server gives up on a review after 2
_SECONDS_TO_READ = 30  # Prometheus gives up on a scrape after 10
# The API server keeps an idle connection for 90 s and does not retry after EOF. Closing one
# sooner (uvicorn's default is 5 s) loses whichever review is on its way at that moment.
_SECONDS_IDLE = 120
_MAX_LINGERING = 64


@dataclass(kw_only=True)
class Port:
    """The limits that differ from port to port, and what a port's connections share."""

    max_connections: int
    max_body_bytes: int
    count_refusal: Callable[[], None]
    open: set["Connection"] = field(default_factory=set)
    with_large_body: set["Connection"] = field(default_factory=set)
    lingering: set["Connection"] = field(default_factory=set)

    async def sweep(self) -> None:
        """One look at all connections each second is cheaper than a timer for each request."""
        now = time.monotonic()
        for connection in list(self.open):
            connection.expire(now)


def report_unless_closed(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An exception handler for the event loop. A connection that has ended is not an error.

    If a request to the API server times out just as its TLS handshake completes, uvloop closes the
    socket and then tries to send the handshake's last message on it. No caller is left to tell.
    """
    error = context.get("exception")
    closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if not (closed and "transport" in context):
        loop.default_exception_handler(context)


class _PipelinedError(Exception):
    """Stops the parser at a request that was sent before the last one was answered."""


class _Joining:
    """A transport that keeps an answer's head until its body comes.

    uvicorn writes them apart, and each write costs a TLS record, a system call and a wake-up.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self.close, self.is_closing = transport.close, transport.is_closing
        self._write = transport.write
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None and data.startswith(STATUS_LINE[200]):
            self._head = data
        else:
            self._write(self._head + data if self._head else data)
            self._head = b""


class Connection(HttpToolsProtocol):
    def __init__(self, port: Port, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._port = port
        self._since = time.monotonic()  # when it opened, began a request or finished an answer
        self._receiving = False
        self._deaf = False  # whatever else arrives is thrown away
        self._header_bytes = 0
        self._body_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        port = self._port
        if len(port.open) >= port.max_connections:
            # Turning the newcomer away would let idle connections lock out the API server.
            port.count_refusal()
            min(port.open, key=lambda each: each._since)._abort()
        port.open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The parser keeps an unfinished header to itself, so it is fed no more than may be one.
        rest = memoryview(data)
        while rest and not self._deaf:
            room = _MAX_HEADER_BYTES - self._header_bytes
            piece, rest = rest[:room], rest[room:]
            self._header_bytes += len(piece)
            try:
                self.parser.feed_data(piece)
            except httptools.HttpParserUpgrade:
                pass  # the request is answered in HTTP/1.1, as if it had not asked
            except httptools.HttpParserError:
                self._refuse(HTTPStatus.BAD_REQUEST, "not an HTTP request")
            self._check_sizes()

    def shutdown(self) -> None:
        if self in self._port.lingering:
            self._abort()
        else:
            super().shutdown()

    def on_message_begin(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            # uvicorn would queue any number of them. Closing tells the client to send them again.
            self.cycle.keep_alive = False
            self._deaf = True
            raise _PipelinedError
        self._since, self._receiving, self._body_bytes = time.monotonic(), True, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.cycle and self.scope["method"] == "POST":  # whose answer always has a body
            self.cycle.transport = _Joining(self.transport)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0  # from here it counts trailers, which are headers too
        self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._receiving, self._header_bytes = False, 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """In place of uvicorn's, whose queue is always empty and whose timer `expire` replaces."""
        self._port.with_large_body.discard(self)
        if not self.transport.is_closing():
            self.flow.resume_reading()
        if not self._receiving:
            self._since = time.monotonic()

    def expire(self, now: float) -> None:
        age = now - self._since
        if self in self._port.lingering:
            if age > _SECONDS_TO_SEND:
                self._abort()
        elif self._receiving and age > _SECONDS_TO_SEND:
            self._refuse(HTTPStatus.REQUEST_TIMEOUT, f"the request took over {_SECONDS_TO_SEND}s")
            self.transport.close()
        elif age > _SECONDS_TO_READ and self.transport.get_write_buffer_size():
            self._port.count_refusal()
            self._abort()
        elif age > _SECONDS_IDLE:
            self.transport.close()

    def _check_sizes(self) -> None:
        limit = self._port.max_body_bytes
        if self._header_bytes >= _MAX_HEADER_BYTES or len(self.headers or ()) > _MAX_HEADERS:
            self._refuse(
                HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
                f"the headers are over {_MAX_HEADER_BYTES} bytes or {_MAX_HEADERS} fields",
            )
        elif self._body_bytes > limit or (self._receiving and self._declared_bytes() > limit):
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is over {limit} bytes")
        elif self._body_bytes > SMALL_BODY_BYTES and not self._deaf:
            self._make_room()

    def _declared_bytes(self) -> float:
        declared = dict(self.headers).get(b"content-length", b"")
        return float(declared) if declared.isdigit() else 0  # int() raises past 4,300 digits

    def _make_room(self) -> None:
        """The largest bodies give way, so that stalled ones cannot keep a smaller one out."""
        if self.cycle.response_complete:
            return  # uvicorn does not keep the rest of a body that has had its answer
        # TLS buffers grow with a large body and never shrink, so this connection is not kept.
        self.cycle.keep_alive = False
        large = self._port.with_large_body
        large.add(self)
        while self in large and sum(each._body_bytes for each in large) > _LARGE_BODIES_BYTES:
            arriving = (each for each in large if each._receiving or each is self)
            largest = max(arriving, key=lambda each: each._body_bytes)
            largest._refuse(HTTPStatus.SERVICE_UNAVAILABLE, "too many large bodies at once")

    def _refuse(self, status: HTTPStatus, cause: str) -> None:
        self._port.with_large_body.discard(self)
        if self._deaf:
            return
        self._deaf = True
        self._port.count_refusal()
        cycle = self.cycle
        answered = cycle and cycle.scope is self.scope and cycle.response_started
        if cycle:  # the application takes this for a client that left, and lets go of the body
            cycle.disconnected, cycle.waiting_for_100_continue = True, False
            cycle.body.clear()
            cycle.message_event.set()
        if self.transport.is_closing():
            return
        if not answered:
            self.transport.write(_plain_answer(status, f"{cause}\n".encode()))
        self._linger()

    def _linger(self) -> None:
        """Read on until the time to send is up.

        Closing on a client that is still sending resets the connection, and our answer is lost.
        """
        if len(self._port.lingering) >= _MAX_LINGERING:
            self._abort()
            return
        self._port.lingering.add(self)
        self.flow.resume_reading()
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def _abort(self) -> None:
        self._deaf = True
        self._forget()
        self.transport.abort()

    def _forget(self) -> None:
        for group in (self._port.open, self._port.with_large_body, self._port.lingering):
            group.discard(self)


def _plain_answer(status: HTTPStatus, text: bytes) -> bytes:
    headers = b"content-type: text/plain\r\ncontent-length: %d\r\nconnection: close\r\n" % len(text)
    return STATUS_LINE[status] + headers + b"\r\n" + text
