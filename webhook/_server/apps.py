"""The HTTP routes."""

import time
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect

from webhook._admission import review
from webhook._admission.reviewer import Phase, Reviewer
from webhook._server.metrics import Metrics

# A review holds two objects of up to 3 MiB each.
MAX_BODY_BYTES = 7 * 1024 * 1024


def webhook_app(reviewer: Reviewer, metrics: Metrics) -> FastAPI:
    def endpoint(phase: Phase) -> Callable[[Request], Awaitable[Response]]:
        async def handle(http: Request) -> Response:
            try:
                body = await http.body()
                started = time.perf_counter()
                request = review.decode(body)
            except ClientDisconnect:
                return Response(status_code=400)
            except review.NotAReviewError as error:
                metrics.bad_requests += 1
                return PlainTextResponse(f"{error}\n", status_code=400)
            decision, outcome = await reviewer.review(phase, request)
            answer = review.encode(request, decision)
            metrics.reviewed(phase, request.subject, outcome, time.perf_counter() - started)
            return Response(answer, media_type="application/json")

        return handle

    app = _bare_app()
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    for phase in Phase:
        app.add_route(f"/{phase}", endpoint(phase), methods=["POST"])
    return app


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

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(await metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


def _bare_app() -> FastAPI:
    return FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
