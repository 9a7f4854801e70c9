"""Start-up and shutdown, in order."""

import asyncio
import contextlib
import logging
import signal
import socket

from webhook._kube.client import connect
from webhook._ops.preflight import check_cluster
from webhook._runtime.settings import Settings
from webhook._server import logs
from webhook._server.apps import health_app, metrics_app, webhook_app
from webhook._server.connection import SMALL_BODY_BYTES, Port, report_unless_closed
from webhook._server.gc_tuning import keep_collections_short
from webhook._server.listener import Listener, bind, with_loopback
from webhook._server.metrics import Metrics
from webhook._server.replica import Replica
from webhook._tls.context import ServingContext
from webhook._tls.sources import FolderSource

log = logging.getLogger(__name__)

_MAX_REVIEW_BYTES = 7 * 1024 * 1024  # a review holds two objects of up to 3 MiB each
_MAX_CONNECTIONS = 600  # a busy TLS connection takes about 250 KiB
_MAX_SCRAPERS = 32  # each may leave megabytes of metrics unread


async def serve(settings: Settings) -> None:
    asyncio.get_running_loop().set_exception_handler(report_unless_closed)
    tls = ServingContext(settings.client_ca_file)
    if settings.cert_dir:
        tls.load(FolderSource(settings.cert_dir).read())
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(logs.flush)  # so that a fatal error is the last line
        webhook, health, metrics = [
            stack.enter_context(bind(address, flag))
            for flag, address in (
                ("--webhook-bind-address", settings.webhook_bind_address),
                ("--health-probe-bind-address", settings.health_probe_bind_address),
                ("--metrics-bind-address", settings.metrics_bind_address),
            )
        ]
        sockets = (
            [webhook],
            stack.enter_context(with_loopback(health)),
            stack.enter_context(with_loopback(metrics)),
        )
        client = await stack.enter_async_context(connect(settings.kubeconfig, settings.context))
        await check_cluster(client, settings)
        log.info(
            "starting",
            extra={"webhook": settings.webhook_bind_address, "dry_run": settings.dry_run},
        )
        await _run(Replica(settings, client, tls), settings.shutdown_delay, *sockets)


async def _run(
    replica: Replica,
    shutdown_delay: float,
    webhook_sockets: list[socket.socket],
    health_sockets: list[socket.socket],
    metrics_sockets: list[socket.socket],
) -> None:
    signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)

    metrics = Metrics(replica)

    def count_refusal() -> None:
        metrics.bad_requests += 1

    def port(connections: int, body_bytes: int = SMALL_BODY_BYTES) -> Port:
        return Port(
            max_connections=connections, max_body_bytes=body_bytes, count_refusal=count_refusal
        )

    webhook = Listener(
        webhook_app(replica.reviewer, metrics),
        webhook_sockets,
        port(_MAX_CONNECTIONS, _MAX_REVIEW_BYTES),
        replica.tls.listener,
    )
    others = [
        Listener(health_app(replica.readiness), health_sockets, port(_MAX_CONNECTIONS)),
        Listener(metrics_app(metrics), metrics_sockets, port(_MAX_SCRAPERS)),
    ]
    async with asyncio.TaskGroup() as tasks:
        reviews = tasks.create_task(webhook.listen())
        for listener in others:
            tasks.create_task(listener.listen())
        upkeep = [
            tasks.create_task(job())
            for job in (replica.caches.run, replica.keeper.run, replica.work)
        ]
        upkeep.append(tasks.create_task(keep_collections_short(replica.caches)))
        campaign = tasks.create_task(_campaign(replica))

        received = await signals.get()
        log.info("shutting down", extra={"signal": received.name})
        replica.stopping = True
        # The Lease goes first, so that another replica is writing while this one drains.
        campaign.cancel()
        await asyncio.wait([campaign])
        # Endpoints lag behind a Pod's end. Behind Ctrl-C there is a person, and no endpoints.
        webhook.stop(after=shutdown_delay if received == signal.SIGTERM else 0)
        await reviews
        for listener in others:
            listener.stop()
        for task in upkeep:
            task.cancel()


async def _campaign(replica: Replica) -> None:
    await replica.caches.wait_filled()
    await replica.campaign()
