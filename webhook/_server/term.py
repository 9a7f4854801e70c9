"""The controllers of one spell as leader. Each spell starts afresh from the caches."""

import asyncio
from typing import Any

from webhook._engine.snapshot import Snapshot
from webhook._kube.client import Client
from webhook._kube.watch import Watch
from webhook._runtime.controller import Controller
from webhook._runtime.dns_endpoints import DnsEndpoints
from webhook._runtime.gate import GateController
from webhook._runtime.ingress import IngressController
from webhook._runtime.node_dns import NodeDnsController
from webhook._runtime.owned import WatchFactory
from webhook._runtime.probe import Probe
from webhook._runtime.recorder import Recorder
from webhook._runtime.service_dns import ServiceDnsController
from webhook._runtime.stamps import StampController
from webhook._runtime.transitions import TransitionController
from webhook._runtime.verdicts import VerdictController
from webhook._runtime.writer import Writer
from webhook._server.settings import Settings


class Term:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        snapshot: Snapshot,
        writer: Writer,
        watch: WatchFactory,
        identity: str,
    ) -> None:
        self.recorder = Recorder(writer, identity)
        self.probe = Probe(client, snapshot, settings.namespace, settings.webhook_probe_interval)
        self.controllers: list[Controller[Any]] = [
            StampController(snapshot, writer, settings.load_balancer_interval),
            IngressController(snapshot, writer, self.recorder),
            TransitionController(snapshot, self.recorder, settings.dns),
            GateController(snapshot, writer, enabled=settings.gate_joining_nodes),
        ]
        # Of custom resources. A missing CRD holds up only the controllers that need it.
        self.watches: list[Watch[Any]] = []
        self.dns: DnsEndpoints | None = None
        if settings.dns.domains:
            self.dns = DnsEndpoints(writer, watch)
            self.watches.append(self.dns.watch)
            self.controllers += [
                ServiceDnsController(snapshot, self.dns, self.recorder, settings.dns),
                NodeDnsController(snapshot, self.dns, settings.dns, settings.namespace),
            ]
        if not settings.no_node_verdicts:
            verdicts = VerdictController(snapshot, writer, self.recorder, watch)
            self.watches.append(verdicts.watch)
            self.controllers.append(verdicts)
        self._probing = settings.webhook_probe_interval > 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for controller in self.controllers:
                tasks.create_task(controller.run())
            for watch in self.watches:
                tasks.create_task(watch.run())
            tasks.create_task(self.recorder.run())
            if self._probing:
                tasks.create_task(self.probe.run())
