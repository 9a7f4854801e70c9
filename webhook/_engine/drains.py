"""Whether a node that is being drained can be taken out of load balancers now.

Each Service that the node would serve, were it not for its label and taints, gets an outlook from
the other nodes that it has. The gravest outlook decides for the node.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from msgspec import Struct

from webhook._engine.filter_groups import FilterGroup
from webhook._engine.losses import can_move
from webhook._engine.nodes import Bits
from webhook._engine.serving_history import Settling
from webhook._engine.sets import Sets
from webhook._engine.snapshot import Snapshot
from webhook._model import names
from webhook._model.objects import Key, Node
from webhook._model.resources import DAEMON_SETS
from webhook._rules.leaving import may_leave
from webhook._rules.reasons import LABEL_MARKS, Mark, is_excluded
from webhook._rules.text import counted, one_line

_OUR_VALUES = (names.GATE_VALUE, names.DRAIN_VALUE, names.MANUAL_VALUE)


class Outlook(IntEnum):
    """What a Service's other nodes allow. A later one outranks an earlier."""

    ENOUGH = 0  # enough are settled for its minimum
    THIN = 1  # fewer than that, but at least one
    PODS_MUST_MOVE = 2  # none, but its Pods can go to another node
    ALONE = 3  # none, and nothing to wait for
    HELP_IS_COMING = 4
    SHORT = 5  # too few for a declared minimum, under `--enforce`

    @property
    def allows_exclusion(self) -> bool:
        return self <= Outlook.THIN

    @property
    def waits(self) -> bool:
        return not self.allows_exclusion and self is not Outlook.ALONE


class Assessment(Struct, frozen=True, kw_only=True):
    outlook: Outlook
    # What makes it so. Unless the outlook is ENOUGH, this is a sentence that names a Service.
    because: str = ""
    serves: bool  # some Service would be served through the node
    heeded: bool  # and the load balancer of some such Service follows the exclude label
    moving: frozenset[Key] = frozenset()  # the Pods that must go before the node is excluded


@dataclass(frozen=True, kw_only=True)
class Drains:
    snapshot: Snapshot
    enforce: bool
    settling: Settling | None  # without a history, every serving node counts as settled

    def assess(self, node: Node, *, patient: bool = True, excluding: Bits = 0) -> Assessment:
        """`excluding` are nodes whose label of ours the snapshot does not show yet.

        A node that is not `patient` waits for nothing, so its outlook is never one that waits.
        """
        index = self.snapshot.index
        bit = index.bit(node.name)
        going = bit | index.removing | index.marked[Mark.DELETING]
        labelled = index.labelled.get(names.EXCLUDE_LABEL, {})
        out_by_us = (excluding | sum(labelled.get(value, 0) for value in _OUR_VALUES)) & ~going
        if is_excluded(node):  # two drains must not each wait for the other to end
            out_by_us &= ~(excluding | labelled.get(names.DRAIN_VALUE, 0))
        staying = ~(going | excluding | index.marked[Mark.EXCLUDE_LABEL])

        # Nobody can tell which nodes an unreadable Service has, so it gets the delay at least.
        serves = heeded = bool(self.snapshot.unreadable)
        outlook, because, moving = Outlook.ENOUGH, "", set()
        if stranded := self._unreadable_and_only_here(bit, staying):
            outlook, because = Outlook.ALONE, f"Service {stranded} has no Pod on another node"
        for services, sets in self._served_through(bit):
            serves, heeded = True, heeded or _heeds_label(sets)
            found, why = self._outlook(node, services[0], sets, staying, out_by_us, patient)
            if found is Outlook.PODS_MUST_MOVE:
                endpoints = sets.backends.by_node.get(node.name, ())
                moving |= {Key(services[0].namespace, each.pod) for each in endpoints}
            if found > outlook or (found is outlook and why < because):
                outlook, because = found, why
        if outlook.allows_exclusion and not index.members & index.alive & ~(bit | excluding):
            outlook, because = Outlook.ALONE, "no other node could take traffic"
        return Assessment(
            outlook=outlook, because=because, serves=serves, heeded=heeded, moving=frozenset(moving)
        )

    def rescuer(self) -> tuple[str, Key] | None:
        """A node that the guard has excluded and that a Service now needs, and that Service.

        Of several, it is the one that would serve the most such Services.
        """
        index = self.snapshot.index
        excluded = index.labelled.get(names.EXCLUDE_LABEL, {}).get(names.DRAIN_VALUE, 0)
        votes: Counter[str] = Counter()
        examples: dict[str, Key] = {}
        for services, sets in self._served_through(excluded):
            if sets.plan.minimum.is_outage(sets.tally):
                unlabelled = index.targets(sets.plan.selection.drops - LABEL_MARKS)
                needed = sets.backends.able(self._selected(sets.group) & unlabelled & excluded)
                for name in index.names(needed):
                    votes[name] += len(services)
                    examples.setdefault(name, services[0])
        best = min(votes, key=lambda name: (-votes[name], name), default=None)
        return (best, examples[best]) if best else None

    def unheeding(self, nodes: Bits) -> list[Key]:
        """The Services whose traffic comes to these nodes whatever their exclude label says."""
        served = self._served_through(nodes)
        return sorted(key for keys, sets in served if not _heeds_label(sets) for key in keys)

    def _selected(self, group: FilterGroup) -> Bits:
        """The nodes that a pool would pick, were it not for their exclude label."""
        if names.EXCLUDE_LABEL not in group.keys:
            return group.selected
        return group.selected | self.snapshot.index.matching(
            group.nodes.ignoring(names.EXCLUDE_LABEL)
        )

    def _unreadable_and_only_here(self, bit: Bits, staying: Bits) -> Key | None:
        """Whatever its selectors say, a Local Service is served only by the hosts of its Pods."""
        snapshot, index = self.snapshot, self.snapshot.index
        for key in sorted(
            key for key in snapshot.unreadable if snapshot.services[key].service.local
        ):
            endpoints = (each for one in snapshot.slices_of(key) for each in one.endpoints)
            hosts = sum(map(index.bit, {each.node for each in endpoints if each.working}))
            if hosts & index.alive & bit and not hosts & index.alive & staying:
                return key
        return None

    def _served_through(self, nodes: Bits) -> Iterator[tuple[Sequence[Key], Sets]]:
        """Services that fare alike and that these nodes could serve, with the sets of the first."""
        snapshot = self.snapshot
        nodes &= snapshot.index.alive
        for group in snapshot.groups:
            if self._selected(group) & nodes:
                for profile, services in group.by_profile.items():
                    if profile.reachable:
                        yield services, snapshot.sets(services[0])
        for key in snapshot.local_on(snapshot.index.names(nodes)):
            sets = snapshot.sets(key)
            if sets.backends.able(self._selected(sets.group) & nodes):
                yield [key], sets

    def _outlook(
        self, node: Node, key: Key, sets: Sets, staying: Bits, out_by_us: Bits, patient: bool
    ) -> tuple[Outlook, str]:
        def serving(nodes: Bits) -> int:
            return sets.backends.serving(nodes, sets.backends.hosts).bit_count()

        minimum, settling = sets.plan.minimum, self.settling
        others = sets.targets & staying
        settled = serving(others & settling.settled(key, sets) if settling else others)
        if settled >= minimum.nodes:
            return Outlook.ENOUGH, ""

        has = f"Service {key} has {counted(settled, 'other settled node')}"
        short = f"{has}, below its minimum of {minimum.nodes}"
        alive = self._selected(sets.group) & sets.index.alive
        movable = sets.plan.local and self._is_known_to_move(key, sets, node)
        if patient:
            arriving, returning = serving(others), serving(others | (alive & out_by_us))
            expected = returning + (settling.missing_hosts(key) if settling else 0)
            # Help that cannot reach the minimum is worth a wait only while there is no node at all.
            if expected > settled and (expected >= minimum.nodes or not settled):
                if arriving > settled:
                    coming = "one that has only just begun to serve"
                elif returning > settled:
                    coming = "waits for an excluded one to return"
                else:
                    coming = "waits for a Pod to be replaced"
                return Outlook.HELP_IS_COMING, f"{has}, and {coming}"
            if self.enforce and minimum.declared:
                return Outlook.SHORT, f"{short}: add {'a replica' if movable else 'a node'}"
        if settled:
            return Outlook.THIN, short
        if patient and movable and alive & ~sets.index.bit(node.name):
            return Outlook.PODS_MUST_MOVE, f"Service {key} has no other node until its Pods move"
        return Outlook.ALONE, f"Service {key} has no other settled node"

    def _is_known_to_move(self, key: Key, sets: Sets, node: Node) -> bool:
        """A drain must not wait for Pods that it may never evict."""
        endpoints = sets.backends.by_node.get(node.name, ())
        return (
            bool(endpoints)
            and all(each.pod for each in endpoints)
            and DAEMON_SETS not in self.snapshot.facts.unreadable
            and can_move(self.snapshot, key, node)
        )


def _heeds_label(sets: Sets) -> bool:
    """A selector on the label does too. That is how Cilium is made to follow it."""
    drops = sets.plan.selection.drops
    return not LABEL_MARKS.isdisjoint(drops) or names.EXCLUDE_LABEL in sets.group.keys


def progress(snapshot: Snapshot, node: Node, *, enforce: bool) -> str | None:
    """Where a node's guarded drain stands, as far as can be told without the server's memory."""
    since = node.annotations.get(names.LEAVING_SINCE)
    if since is None:
        return None
    leaving = f"leaving since {one_line(since, 40)}"
    if not may_leave(node, snapshot.rules):
        return f"{leaving}; it is back as soon as it is healthy"
    found = Drains(snapshot=snapshot, enforce=enforce, settling=None).assess(node)
    where = "out of" if is_excluded(node) else "still in"
    if found.outlook.waits:
        next_step = f"its evictions are held until --max-hold, since {found.because}"
    elif is_excluded(node):
        next_step = "its Pods may go once the traffic delay is over, and an uncordon brings it back"
    elif found.outlook.allows_exclusion:
        next_step = "it waits for the leader, or for other nodes to settle"
    else:
        next_step = f"it stays there and nothing is held, since {found.because}"
    return f"{leaving}, and {where} load balancers; {next_step}"
