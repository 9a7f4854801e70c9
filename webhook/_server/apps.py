"""The FastAPI applications of the webhook, health and metrics ports."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect

from webhook._admission import review
from webhook._admission.reviewer import Phase, Reviewer
from webhook._server.metrics import Metrics

_MAX_REVIEW_BYTES = 7 * 1024 * 1024  # a review holds two objects of up to 3 MiB each
_SMALL_BODY_BYTES = 64 * 1024  # a review of an ordinary Node is smaller
_LARGE_BYTES = 32 * 1024 * 1024  # for all other bodies together
_SECONDS_TO_SEND = 5  # the API server sends a review at once
_MAX_UNREAD_SCRAPES = 32  # each may hold megabytes
_CLOSE = {"connection": "close"}


def webhook_app(reviewer: Reviewer, metrics: Metrics) -> FastAPI:
    app, bodies = _new_app(), _BodyReader()
    app.add_middleware(RequestBodyLimitMiddleware, _MAX_REVIEW_BYTES)

    @app.post("/mutate")
    async def mutate(request: Request) -> Response:
        async with bodies.read(request) as body:
            return await respond(Phase.MUTATE, body)

    @app.post("/validate")
    async def validate(request: Request) -> Response:
        async with bodies.read(request) as body:
            return await respond(Phase.VALIDATE, body)

    async def respond(phase: Phase, body: bytes) -> Response:
        started = time.perf_counter()
        try:
            request = review.decode(body)
        except review.NotAReviewError as error:
            raise HTTPException(400, str(error)) from None
        decision, outcome = await reviewer.review(phase, request)
        answer = review.encode(request, decision)
        metrics.reviewed(phase, reviewer.kind_of(request), outcome, time.perf_counter() - started)
        # TLS buffers grow with a large body and never shrink, so its connection is not kept.
        headers = _CLOSE if len(body) > _SMALL_BODY_BYTES else None
        return Response(answer, headers=headers, media_type="application/json")

    async def refuse(_: Request, error: HTTPException) -> Response:
        metrics.bad_requests += 1
        return PlainTextResponse(f"{error.detail}\n", error.status_code, error.headers)

    for status in (400, 408, 413, 503):
        app.exception_handler(status)(refuse)

    @app.exception_handler(ClientDisconnect)
    async def ignore(*_: object) -> Response:
        return Response()

    return app


def health_app(readiness: Callable[[], dict[str, bool]]) -> FastAPI:
    app = _new_app()

    @app.get("/healthz")
    async def healthz() -> Response:
        # An answer shows that the event loop turns. A restart would cure nothing else.
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readyz(verbose: str | None = None) -> Response:
        checks = readiness()
        ready = all(checks.values())
        if ready and verbose is None:
            return PlainTextResponse("ok\n")
        lines = [f"[+]{name} ok" if ok else f"[-]{name} failed" for name, ok in checks.items()]
        lines.append(f"readyz check {'passed' if ready else 'failed'}\n")
        return PlainTextResponse("\n".join(lines), status_code=200 if ready else 503)

    return app


def metrics_app(metrics: Metrics) -> FastAPI:
    app = _new_app()
    rendering, unread = asyncio.Lock(), asyncio.Semaphore(_MAX_UNREAD_SCRAPES)

    async def until_sent() -> AsyncIterator[None]:
        async with unread:
            yield

    @app.get("/metrics", dependencies=[Depends(until_sent)])
    async def scrape(request: Request) -> Response:
        # A large cluster's metrics take megabytes to render, which a client that left is not worth.
        async with rendering:
            text = b"" if await request.is_disconnected() else await metrics.render()
        # Unlike a plain response, a streamed one ends only when the socket has taken it.
        return StreamingResponse([text], media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


def _new_app() -> FastAPI:
    return FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})


class _BodyReader:
    """Limits how long a body takes to arrive, and the memory that large bodies take together."""

    def __init__(self) -> None:
        self._arriving: dict[asyncio.Timeout, int] = {}  # large bodies' sizes, by their deadlines
        self._in_review = 0  # bytes of large bodies that have arrived

    @contextlib.asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        body = await self._receive(request)
        size = len(body) if len(body) > _SMALL_BODY_BYTES else 0
        self._in_review += size
        try:
            yield body
        finally:
            self._in_review -= size

    async def _receive(self, request: Request) -> bytes:
        body, deadline = bytearray(), asyncio.timeout(_SECONDS_TO_SEND)
        try:
            with contextlib.suppress(TimeoutError):
                async with deadline:
                    async for chunk in request.stream():
                        body += chunk
                        if len(body) > _SMALL_BODY_BYTES and deadline.when():
                            self._arriving[deadline] = len(body)
                            self._cut_off_largest()
        finally:
            self._arriving.pop(deadline, None)
        if not deadline.when():
            raise HTTPException(503, "too many large bodies at once")
        if deadline.expired():
            raise HTTPException(408, f"the body took over {_SECONDS_TO_SEND}s", _CLOSE)
        return bytes(body)

    def _cut_off_largest(self) -> None:
        """Refusing the newest instead would let stalled bodies keep out every smaller one."""
        while self._arriving and self._in_review + sum(self._arriving.values()) > _LARGE_BYTES:
            largest = max(self._arriving, key=self._arriving.__getitem__)
            del self._arriving[largest]
            if not largest.expired():
                largest.reschedule(0)  # which also tells its reader why
