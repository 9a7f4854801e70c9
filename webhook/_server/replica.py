"""The parts of one replica, wired together."""

import functools
from collections import Counter
from datetime import timedelta

from webhook._admission.budget import Budget
from webhook._admission.exemptions import Exemptions
from webhook._admission.ledger import Ledger
from webhook._admission.nodes import NodeValidator
from webhook._admission.reviewer import Reviewer
from webhook._admission.services import ServiceValidator
from webhook._engine.snapshot import Snapshot
from webhook._kube.client import Client
from webhook._kube.clock import Clock
from webhook._kube.lease import Elector
from webhook._kube.watch import Caches, Watch, WatchStats
from webhook._model.resources import ENDPOINT_SLICES, NODES, SERVICES
from webhook._model.wire import ENDPOINT_SLICE, NODE, SERVICE
from webhook._runtime.owned import WatchFactory
from webhook._runtime.writer import Writer
from webhook._server.grace import ReadinessGrace
from webhook._server.settings import Settings
from webhook._server.term import Term
from webhook._tls.context import ServingContext
from webhook._tls.keeper import Keeper, overlap, poll_period
from webhook._tls.sources import FolderSource, SecretSource
from webhook._tls.trust import Trust


class Replica:
    def __init__(self, settings: Settings, client: Client, tls: ServingContext) -> None:
        self.tls = tls
        self.stopping = False
        self.term: Term | None = None
        self.watch_stats = WatchStats()
        self.crashes: Counter[str] = Counter()  # of past terms' controllers
        self._settings, self._client = settings, client
        self._watch: WatchFactory = functools.partial(
            Watch, client, timeout=settings.watch_timeout, stats=self.watch_stats
        )

        self.snapshot = snapshot = Snapshot(settings.rules)
        grace = ReadinessGrace(snapshot, settings.not_ready_grace)
        self.caches = Caches(
            [
                self._watch(NODES, NODE, grace.put, grace.delete),
                self._watch(
                    ENDPOINT_SLICES, ENDPOINT_SLICE, snapshot.put_slice, snapshot.delete_slice
                ),
                self._watch(SERVICES, SERVICE, snapshot.put_service, snapshot.delete_service),
            ]
        )
        self.elector = Elector(client, Clock(), settings.namespace)
        self.writer = Writer(
            client, lambda: self.elector.held, qps=settings.kube_api_qps, dry_run=settings.dry_run
        )
        self.keeper = _keeper(settings, client, tls)
        self.budget = _budget(settings, client, snapshot) if settings.enforce else None
        self.reviewer = Reviewer(
            snapshot=snapshot,
            caches=self.caches,
            nodes=NodeValidator(snapshot, self.caches, self.budget),
            services=ServiceValidator(
                snapshot=snapshot, caches=self.caches, dns=settings.dns, enforce=settings.enforce
            ),
            gate=settings.gate_joining_nodes,
            dry_run=settings.dry_run,
        )

    def readiness(self) -> dict[str, bool]:
        # A stale cache is not here: with every replica unready, nobody would be told of it.
        return {
            **{f"cache-{w.resource.plural}": w.filled.is_set() for w in self.caches.watches},
            "certificate": self.tls.material is not None,
            "shutdown": not self.stopping,
        }

    async def campaign(self) -> None:
        await self.elector.run(self._lead, fit=lambda: self.caches.current)

    async def _lead(self) -> None:
        self.term = term = Term(
            self._settings,
            self._client,
            self.snapshot,
            self.writer,
            self._watch,
            self.elector.identity,
        )
        try:
            await term.run()
        finally:
            self.term = None
            self.crashes.update({each.name: each.crashes for each in term.controllers})


def _keeper(settings: Settings, client: Client, tls: ServingContext) -> Keeper:
    lifetime = settings.cert_lifetime
    source = (
        FolderSource(settings.cert_dir)
        if settings.cert_dir
        else SecretSource(client, settings.namespace, timedelta(seconds=lifetime))
    )
    trust = None if settings.no_inject_ca else Trust(client, overlap(lifetime))
    return Keeper(tls, source, trust, poll_period(lifetime))


def _budget(settings: Settings, client: Client, snapshot: Snapshot) -> Budget:
    exemptions = Exemptions(settings.exempt_user, settings.exempt_group)
    ledger = Ledger(client, settings.namespace)
    return Budget(snapshot, client, ledger, exemptions, advisory=settings.dry_run)
