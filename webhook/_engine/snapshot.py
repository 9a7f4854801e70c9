"""The snapshot: objects in, node sets out, at a cost that follows the change, not the cluster."""

from collections.abc import Collection, Iterable, Iterator
from collections.abc import Set as AbstractSet
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from webhook._engine.index import Index
from webhook._engine.sets import Pool, Ranking, Sets, View
from webhook._model.objects import EndpointSlice, Key, Node, Service, Tier
from webhook._rules.hashing import hash_line
from webhook._rules.policy import read_policy
from webhook._rules.reasons import ENDS_MEMBERSHIP, Reason, node_reasons
from webhook._rules.selectors import Selector
from webhook._rules.settings import RuleSettings


class Observer:
    """Told of each change after the snapshot has taken it in."""

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        """A node came, went, or changed in a field of the model. Never called for a heartbeat."""

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        """A Service came, went, or has a new version."""

    def sets_changed(self, services: Collection[Key]) -> None:
        """One change to a node or an EndpointSlice touched the node sets of these Services."""


class _Standing(NamedTuple):
    """A node's line of the hash for each of a pool's two sets, or None where it is left out."""

    member: str | None = None
    available: str | None = None


class Snapshot:
    def __init__(self, rules: RuleSettings) -> None:
        self.rules = rules
        self.nodes: dict[str, Node] = {}
        self.services: dict[Key, View] = {}
        self.slices: dict[Key, EndpointSlice] = {}
        self.hosted: Index[str, Key] = Index()  # node -> Local Services with an endpoint there
        self.claims: Index[str, Key] = Index()  # DNS name -> Services that ask for it
        self._standings: dict[str, _Standing] = {}
        self._pools: dict[Selector, Pool] = {}
        self._pools_by_member: Index[str, Pool] = Index()
        self._pools_by_label: Index[str, Pool] = Index()
        self._slices_by_service: Index[Key, Key] = Index()
        self._observers: list[Observer] = []

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        self._observers.append(observer)
        try:
            yield
        finally:
            self._observers.remove(observer)

    # Nodes

    def put_node(self, node: Node) -> None:
        old = self.nodes.get(node.name)
        if old is not None and replace(old, version=node.version) == node:
            self.nodes[node.name] = node
        else:
            self._change_node(node.name, old, node)

    def delete_node(self, name: str) -> None:
        if old := self.nodes.get(name):
            self._change_node(name, old, None)

    def pools_selecting(self, node: Node) -> AbstractSet[Pool]:
        """The pools whose selector matches a node, which need not be the stored one."""
        stored = self.nodes.get(node.name)
        if stored is None or self._standings[node.name].member is None:
            return {pool for pool in self._pools.values() if pool.selector.matches(node.labels)}
        pools = self._pools_by_member[node.name]
        if stored.labels == node.labels:
            return pools
        changed = {key for key, _ in stored.labels.items() ^ node.labels.items()}
        doubtful = {pool for key in changed for pool in self._pools_by_label[key]}
        return (pools - doubtful) | {p for p in doubtful if p.selector.matches(node.labels)}

    def _change_node(self, name: str, old: Node | None, new: Node | None) -> None:
        standing = self._standing(new) if new else _Standing()
        was_in = set(self._pools_by_member[name])
        now_in = set(self.pools_selecting(new)) if new and standing.member else set()
        if new:
            self.nodes[name], self._standings[name] = new, standing
        else:
            del self.nodes[name], self._standings[name]

        # An address can change from internal to external without moving the hash. DNS cares.
        readdressed = bool(old and new and old.external_ips != new.external_ips)
        touched: list[Collection[Key]] = []
        for pool in was_in | now_in:
            if pool in now_in:
                here = standing
                self._pools_by_member.add([name], pool)
            else:
                here = _Standing()
                self._pools_by_member.remove([name], pool)
            members_changed = pool.members.put(name, here.member) or readdressed
            if pool.available.put(name, here.available) or members_changed:
                touched += pool.cohorts.values()
            if members_changed:
                touched.append(pool.local)
        for key in self.hosted[name]:
            sets = self.services[key].sets
            assert sets is not None
            assert sets.ranking is not None
            rank = sets.ranking.ranks[sets.ranking.tiers[name]]
            if rank.put(name, sets.pool.available.lines.get(name)):
                touched.append([key])

        for observer in self._observers:
            observer.node_changed(old, new)
        self._announce(*touched)

    def _standing(self, node: Node) -> _Standing:
        reasons = node_reasons(node, self.rules)
        if not ENDS_MEMBERSHIP.isdisjoint(reasons):
            return _Standing()
        line = hash_line(node)
        return _Standing(member=line, available=None if reasons else line)

    # Services

    def evaluate(self, service: Service) -> View:
        """How a Service would be seen, without storing it."""
        policy = read_policy(service, self.rules)
        if policy.selector is None:
            return View(service, policy, None)
        pool = self._pools.get(policy.selector) or self._new_pool(policy.selector)
        ranking = Ranking(pool, self._tiers(service.key)) if policy.local else None
        return View(service, policy, Sets(pool, ranking))

    def put_service(self, service: Service) -> None:
        old = self.services.get(service.key)
        if old is None or old.service != service:
            self._change_service(service.key, old, self.evaluate(service))

    def delete_service(self, key: Key) -> None:
        if old := self.services.get(key):
            self._change_service(key, old, None)

    def reasons(self, view: View, node: Node) -> tuple[Reason, ...]:
        """Every reason that keeps a stored node out of a Service's eligible set."""
        assert view.sets is not None
        reasons = node_reasons(node, self.rules)
        if not view.sets.pool.selector.matches(node.labels):
            reasons = (Reason.NOT_SELECTED, *reasons)
        if ranking := view.sets.ranking:
            if node.name not in ranking.tiers:
                reasons += (Reason.NO_LOCAL_ENDPOINT,)
            elif view.sets.eligible and ranking.tiers[node.name] > ranking.best:
                reasons += (Reason.OUTRANKED_ENDPOINT,)
        return reasons

    def _change_service(self, key: Key, old: View | None, new: View | None) -> None:
        self._reindex(key, old, new)
        for observer in self._observers:
            observer.service_changed(key, old, new)

    def _reindex(self, key: Key, old: View | None, new: View | None) -> None:
        if old:
            self.claims.remove(_claimed(old), key)
            self.hosted.remove(_hosts(old), key)
            if old.sets:
                old.sets.pool.remove(key, old.policy)
        if new:
            self.services[key] = new
            self.claims.add(_claimed(new), key)
            self.hosted.add(_hosts(new), key)
            if new.sets:
                self._keep_pool(new.sets.pool)
                new.sets.pool.add(key, new.policy)
        else:
            del self.services[key]
        if old and old.sets and not old.sets.pool.in_use:
            self._drop_pool(old.sets.pool)

    def _new_pool(self, selector: Selector) -> Pool:
        pool = Pool(selector)
        for name, standing in self._standings.items():
            if standing.member and selector.matches(self.nodes[name].labels):
                pool.members.put(name, standing.member)
                pool.available.put(name, standing.available)
        return pool

    def _keep_pool(self, pool: Pool) -> None:
        if pool.selector not in self._pools:
            self._pools[pool.selector] = pool
            self._pools_by_member.add(pool.members, pool)
            self._pools_by_label.add(pool.selector.constraints, pool)

    def _drop_pool(self, pool: Pool) -> None:
        del self._pools[pool.selector]
        self._pools_by_member.remove(pool.members, pool)
        self._pools_by_label.remove(pool.selector.constraints, pool)

    # EndpointSlices

    def put_slice(self, endpoints: EndpointSlice) -> None:
        old = self.slices.get(endpoints.key)
        if old != endpoints:
            self.slices[endpoints.key] = endpoints
            self._change_slice(endpoints.key, old.service if old else None, endpoints.service)

    def delete_slice(self, key: Key) -> None:
        if old := self.slices.pop(key, None):
            self._change_slice(key, old.service, None)

    def _change_slice(self, key: Key, old_owner: Key | None, new_owner: Key | None) -> None:
        if old_owner:
            self._slices_by_service.remove([old_owner], key)
        if new_owner:
            self._slices_by_service.add([new_owner], key)
        for owner in filter(None, {old_owner, new_owner}):
            view = self.services.get(owner)
            if view and view.sets and view.sets.ranking:
                tiers = self._tiers(owner)
                if tiers != view.sets.ranking.tiers:
                    sets = Sets(view.sets.pool, Ranking(view.sets.pool, tiers))
                    self._reindex(owner, view, View(view.service, view.policy, sets))
                    self._announce([owner])

    def _tiers(self, service: Key) -> dict[str, Tier]:
        best: dict[str, Tier] = {}
        for key in self._slices_by_service[service]:
            for node, tier in self.slices[key].tiers.items():
                if node not in best or tier < best[node]:
                    best[node] = tier
        return best

    def _announce(self, *groups: Collection[Key]) -> None:
        if self._observers and (services := {key for group in groups for key in group}):
            for observer in self._observers:
                observer.sets_changed(services)


def _claimed(view: View) -> Iterable[str]:
    return view.policy.dns.names if view.policy.dns else ()


def _hosts(view: View) -> Iterable[str]:
    return view.sets.ranking.tiers if view.sets and view.sets.ranking else ()
