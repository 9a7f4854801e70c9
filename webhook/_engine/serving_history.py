"""How long each node has been serving each Service, as far as one process has seen.

A node that has only just begun to serve may not be in the load balancer yet, so it cannot stand in
for one that leaves. The snapshot knows only the present. This observer keeps the past.
"""

from collections.abc import Callable, Collection

from webhook._engine.nodes import Bits
from webhook._engine.sets import Sets, View
from webhook._engine.snapshot import Observer, Snapshot
from webhook._model.objects import Key, Node
from webhook._rules.reasons import Marks
from webhook._rules.selectors import NodeFilter

# How long a Pod that has gone is expected back on another node.
REPLACEMENT_WINDOW = 120.0


class _Tenure:
    """Since when each node has been in a set without a break."""

    __slots__ = ("_arrivals", "_bits")

    def __init__(self) -> None:
        self._bits: Bits = 0
        self._arrivals: list[tuple[float, Bits]] = []  # those that are too recent to count

    def update(self, bits: Bits, now: float, delay: float) -> None:
        if bits != self._bits:
            self._arrivals = [each for each in self._arrivals if each[0] + delay > now]
            if arrived := bits & ~self._bits:
                self._arrivals.append((now, arrived))
            self._bits = bits

    def since(self, moment: float) -> Bits:
        bits = self._bits
        for when, arrived in self._arrivals:
            if when > moment:
                bits &= ~arrived
        return bits


class _LocalHistory:
    __slots__ = ("hosts", "peaks", "tenure")

    def __init__(self) -> None:
        self.tenure = _Tenure()
        self.hosts = 0
        self.peaks: dict[int, float] = {}  # when it last had so many hosts, for higher numbers


class Settling(Observer):
    def __init__(self, snapshot: Snapshot, delay: float, now: Callable[[], float]) -> None:
        self._snapshot, self._delay, self._now = snapshot, delay, now
        self._local: dict[Key, _LocalHistory] = {}
        # A load balancer checks the nodes of other Services without regard to their endpoints.
        # So they share a history, and one that is new or has lost its Pods does not start again.
        self._shared: dict[NodeFilter, dict[Marks, _Tenure]] = {}

    def begin(self) -> None:
        """Nothing is known of the time before, so every node starts settling now."""
        self._local.clear()
        self._shared.clear()
        for key, view in self._snapshot.services.items():
            self.service_changed(key, None, view)

    def settled(self, key: Key, sets: Sets) -> Bits:
        """The nodes that have served a Service for the whole delay."""
        if sets.plan.local:
            tenure = history.tenure if (history := self._local.get(key)) else None
        else:
            tenure = self._shared.get(sets.plan.nodes, {}).get(sets.plan.selection.drops)
        return tenure.since(self._now() - self._delay) if tenure else 0

    def missing_hosts(self, key: Key) -> int:
        """How many fewer nodes host a Local Service's working endpoints than lately did."""
        if (history := self._local.get(key)) is None:
            return 0
        recent = self._now() - REPLACEMENT_WINDOW
        peak = max((hosts for hosts, when in history.peaks.items() if when > recent), default=0)
        return max(0, peak - history.hosts)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        for nodes, tenures in self._shared.items():
            for drops in tenures:
                self._update_shared(nodes, drops)

    def sets_changed(self, services: Collection[Key]) -> None:
        for key in self._local.keys() & services:
            self._update_local(key, self._snapshot.sets(key))

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        if old and old.sets and old.sets.plan.nodes not in self._snapshot.groups:
            self._shared.pop(old.sets.plan.nodes, None)
        sets = new.sets if new else None
        if sets and sets.plan.local:
            self._local.setdefault(key, _LocalHistory())
            self._update_local(key, sets)
            return
        self._local.pop(key, None)
        if sets:
            nodes, drops = sets.plan.nodes, sets.plan.selection.drops
            self._shared.setdefault(nodes, {}).setdefault(drops, _Tenure())
            self._update_shared(nodes, drops)

    def _update_shared(self, nodes: NodeFilter, drops: Marks) -> None:
        snapshot = self._snapshot
        targets = snapshot.groups.of(nodes).selected & snapshot.index.targets(drops)
        self._shared[nodes][drops].update(targets, self._now(), self._delay)

    def _update_local(self, key: Key, sets: Sets) -> None:
        history, now = self._local[key], self._now()
        history.tenure.update(sets.backends.able(sets.targets), now, self._delay)
        hosts = sets.backends.hosts.any_working.bit_count()
        if hosts < history.hosts:
            recent = now - REPLACEMENT_WINDOW
            peaks = history.peaks.items()
            history.peaks = {n: when for n, when in peaks if n > history.hosts and when > recent}
            history.peaks[history.hosts] = now
        history.hosts = hosts
