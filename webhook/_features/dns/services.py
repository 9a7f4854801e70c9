"""Keeps a DNSEndpoint for each Service that asks for DNS names."""

from collections.abc import Collection, Iterable

from webhook._engine.index import Index
from webhook._engine.sets import View
from webhook._features.dns.endpoints import NODE_PREFIX, DnsEndpoints
from webhook._model.objects import LOAD_BALANCER, Key, Node
from webhook._rules import dns_records as dns
from webhook._rules.dns_names import not_published
from webhook._rules.policy import DEFAULT_TTL
from webhook._runtime.context import Context
from webhook._runtime.controller import Controller
from webhook._runtime.problems import ProblemReporter
from webhook._runtime.workers import Metric, Readings

PLACEHOLDER = Metric(
    "dns_placeholder",
    "namespace service_namespace name",
    "1 for a DNSEndpoint that holds a placeholder.",
)


class ServiceDnsController(Controller[Key]):
    name = "dns"
    workers = 4

    def __init__(self, context: Context, endpoints: DnsEndpoints) -> None:
        super().__init__(context)
        self._endpoints, self._settings = endpoints, context.settings.dns
        self._problems = ProblemReporter(context.recorder, context.clock)
        # Decided here, not read back from the cache, which lags behind our own writes.
        self._holders: dict[str, Key] = {}
        self._held: Index[Key, str] = Index()
        # Services whose targets can only shrink, until an annotation is readable again.
        self._frozen: set[Key] = set()
        endpoints.listeners.append(self._endpoint_changed)

    def readings(self) -> Readings:
        placeholders = {
            (key.namespace, *key): 1
            for key, stored in self._endpoints.stored.items()
            if any(record.is_placeholder for record in stored.records)
        }
        return {**super().readings(), PLACEHOLDER: placeholders}

    async def run(self) -> None:
        with self._problems.reminding():
            await super().run()

    def everything(self) -> Collection[Key]:
        return [key for key, view in self.snapshot.services.items() if view.plan.dns]

    def sets_changed(self, services: Collection[Key]) -> None:
        if asking := [key for key in services if self.snapshot.services[key].plan.dns]:
            self.wake(asking)

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        if any(view and view.plan.dns for view in (old, new)):
            self.queue.add([key])

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and (new is None or new.addresses != old.addresses):
            self.wake(self._frozen)

    def _endpoint_changed(self, key: Key) -> None:
        if not key.name.startswith(NODE_PREFIX):
            self.queue.add([key])

    async def reconcile(self, key: Key) -> None:
        await self._endpoints.watch.filled.wait()
        view = self.snapshot.services.get(key)
        wanted = self._wanted(key)
        self._let_go(key, self._held[key] - wanted)
        self._frozen.discard(key)
        holders = {name: self._holder(name) for name in sorted(wanted)}

        problems = [
            not_published(name, f"Service {holder} already publishes it")
            for name, holder in holders.items()
            if holder != key
        ]
        if view and view.plan.dns and self._endpoints.is_foreign(key):
            problems.append(f"DNSEndpoint {key} is not nodeward's, so no DNS name is published")
        self._problems.report(key, view.service if view else None, problems)

        if view is None:
            await self._endpoints.withdraw(key)
        # A Service that is being deleted may have had its object collected, or orphaned, already.
        elif not view.service.deleting or self._endpoints.is_owned(key):
            held = [name for name, holder in holders.items() if holder == key]
            await self._endpoints.publish(
                key, view.service, self._records(view, held) if held else ()
            )

    # Who gets a name

    def _wanted(self, key: Key) -> set[str]:
        view = self.snapshot.services.get(key)
        if view is None or view.plan.dns is None or self._endpoints.is_foreign(key):
            return set()
        wanted = set(view.plan.dns.names)
        # What cannot be read may be a typo in a name that is live.
        if not view.plan.dns.complete and (published := self._endpoints.published(key)):
            wanted |= published.names
        return {name for name in wanted if self._settings.refusal(name) is None}

    def _holder(self, name: str) -> Key:
        if (holder := self._holders.get(name)) and name in self._wanted(holder):
            return holder
        if holder:
            self._let_go(holder, [name])
        publishers = self._endpoints.publishers[name]
        holder = min(
            (
                key
                for key in self.snapshot.dns_requests[name] | publishers
                if name in self._wanted(key)
            ),
            key=lambda key: (
                key not in publishers,
                self.snapshot.services[key].service.created,
                key,
            ),
        )
        self._holders[name] = holder
        self._held.add([holder], name)
        return holder

    def _let_go(self, key: Key, names: Iterable[str]) -> None:
        for name in list(names):
            del self._holders[name]
            self._held.remove([key], name)
            self.wake(self.snapshot.dns_requests[name] - {key})

    # What it points to

    def _records(self, view: View, names: Iterable[str]) -> tuple[dns.Record, ...]:
        assert view.plan.dns is not None
        stored = self._endpoints.published(view.service.key)
        published = [r for r in stored.records if not r.is_placeholder] if stored else []
        ttl = view.plan.dns.ttl or next((record.ttl for record in published), DEFAULT_TTL)
        targets = self._targets(view, published)
        return dns.service_records(view.service, names, targets, ttl, self._settings)

    def _targets(self, view: View, published: Iterable[dns.Record]) -> dns.Targets:
        assert view.plan.dns is not None
        service, sets, access = view.service, view.sets, view.plan.dns.access
        nodes, limit = self.snapshot.nodes, self._settings.max_targets
        if service.type == LOAD_BALANCER:
            return dns.ingress_targets(service, limit)
        if sets is None or access is None:
            self._frozen.add(service.key)
            return dns.surviving_targets(published, nodes.values(), limit)
        public = dns.wants_public(access, map(nodes.__getitem__, sets.members))
        choices = (map(nodes.__getitem__, names) for names in (sets.eligible, sets.last_resort))
        return dns.node_port_targets(service, public, choices, limit)
