"""The HTTP routes."""

import asyncio
import time
from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp, Receive, Scope, Send

from webhook._admission import review
from webhook._admission.reviewer import Phase, Reviewer
from webhook._server.metrics import Metrics

_JSON = (b"content-type", b"application/json")


def webhook_app(reviewer: Reviewer, metrics: Metrics) -> ASGIApp:
    """Plain ASGI, because a framework's layers would take a sixth of each review's time."""
    phases = {f"/{phase}": phase for phase in Phase}

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        phase = phases.get(scope["path"])
        if phase is None or scope["method"] != "POST":
            await _wrong_route(path_exists=phase is not None)(scope, receive, send)
            return
        body = await _read_body(receive)
        if body is None:
            return
        started = time.perf_counter()
        try:
            request = review.decode(body)
        except review.NotAReviewError as error:
            metrics.bad_requests += 1
            await PlainTextResponse(f"{error}\n", status_code=400)(scope, receive, send)
            return
        decision, outcome = await reviewer.review(phase, request)
        answer = review.encode(request, decision)
        metrics.reviewed(phase, reviewer.kind_of(request), outcome, time.perf_counter() - started)
        # Reviews that arrived together are all decided before any is sent, which keeps the CPU's
        # caches warm and wakes the API server once.
        await asyncio.sleep(0)
        headers = [_JSON, (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})

    return app


async def _read_body(receive: Receive) -> bytes | None:
    """None if the client left, or if its `Connection` refused the request for passing a limit."""
    parts = []
    while (message := await receive())["type"] == "http.request":
        parts.append(message["body"])
        if not message["more_body"]:
            return b"".join(parts)
    return None


def _wrong_route(*, path_exists: bool) -> Response:
    if path_exists:
        return JSONResponse({"detail": "Method Not Allowed"}, 405, {"allow": "POST"})
    return JSONResponse({"detail": "Not Found"}, 404)


def health_app(readiness: Callable[[], dict[str, bool]]) -> FastAPI:
    app = _bare_app()

    @app.get("/healthz")
    async def healthz() -> Response:
        # An answer shows that the event loop turns. A restart would cure nothing else.
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readyz(request: Request) -> Response:
        checks = readiness()
        ready = all(checks.values())
        if ready and "verbose" not in request.query_params:
            return PlainTextResponse("ok\n")
        lines = [f"[+]{name} ok" if ok else f"[-]{name} failed" for name, ok in checks.items()]
        lines.append(f"readyz check {'passed' if ready else 'failed'}\n")
        return PlainTextResponse("\n".join(lines), status_code=200 if ready else 503)

    return app


def metrics_app(metrics: Metrics) -> FastAPI:
    app = _bare_app()
    one_at_a_time = asyncio.Lock()

    @app.get("/metrics")
    async def scrape(request: Request) -> Response:
        # A large cluster's metrics take megabytes to render, which a client that left is not worth.
        async with one_at_a_time:
            if await request.is_disconnected():
                return Response()
            return Response(await metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


def _bare_app() -> FastAPI:
    return FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
