"""Which draws on the budgets fit, given the reservations. There is no I/O in this module."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from webhook._admission.review import Decision
from webhook._engine.judgement import Change, Judgement, remedy
from webhook._engine.nodes import Bits
from webhook._engine.scene import Overlay
from webhook._engine.snapshot import Snapshot
from webhook._features.disruption.ledger import Reservation
from webhook._model.objects import Node, is_pending
from webhook._rules import findings
from webhook._rules.risk import Effect


@dataclass(eq=False)
class Draw:
    """One review's wish to use up some of the Services' budgets."""

    old: Node
    new: Node | None
    dry_run: bool
    decision: Decision | None = None

    def judge(self, snapshot: Snapshot, assuming: Overlay) -> Judgement:
        change = Change.of_node(self.old, self.new)
        return Judgement(snapshot, change, assuming=assuming, only_declared=True)

    def touches_a_budget(self, snapshot: Snapshot) -> bool:
        judgement = self.judge(snapshot, {})
        # Taking one of a Service's endpoints may lower no count, though taking two would.
        return any(effect.lowers for effect in judgement.effects) or any(
            snapshot.sets(key).plan.minimum.declared for key in judgement.taken
        )


class Allocation:
    """Grants draws in order, each on top of those before it.

    `live` holds nodes that were read afresh, to be believed over the snapshot.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        draws: Iterable[Draw],
        reservations: Mapping[str, Reservation],
        live: Overlay,
    ) -> None:
        self.granted: list[Draw] = []
        self.denied: dict[Draw, Decision] = {}
        self._snapshot, self._reservations = snapshot, reservations
        # The nodes that any, and that every, breached Service selects.
        self._selected_by_any: Bits = 0
        self._selected_by_all: Bits = -1
        # The reserved nodes whose write we have not seen. They count as gone.
        self._pending = dict.fromkeys(
            name
            for name, reservation in reservations.items()
            if is_pending(live.get(name, snapshot.nodes.get(name)), reservation.resource_version)
        )
        for draw in draws:
            if breaches := draw.judge(snapshot, {**live, **self._pending}).breaches:
                self._deny(draw, breaches)
            else:
                self.granted.append(draw)
                self._pending[draw.old.name] = None

    def suspects(self, limit: int) -> list[str]:
        """The nodes that count against the denied draws, and may be back without our knowing."""
        if not self.denied:
            return []
        index = self._snapshot.index
        names = [name for name in self._pending if name in self._reservations]
        names += islice(
            index.names(self._selected_by_any & index.members & ~index.available), limit
        )
        # A node that was relabelled a moment ago is no member, but the ledger still names it.
        members = self._selected_by_all & index.members
        names += (
            name for name in reversed(list(self._reservations)) if not index.bit(name) & members
        )
        return list(dict.fromkeys(names))[:limit]

    def _deny(self, draw: Draw, breaches: list[Effect]) -> None:
        key, worst = findings.worst_breach(breaches)
        advice = remedy(self._snapshot, key, draw.old, worst)
        others = [name for name in self._pending if name != draw.old.name]
        self.denied[draw] = Decision(
            denial=findings.denial(draw.old.name, breaches, advice, others)
        )
        for effect in breaches:
            selected = self._snapshot.sets(effect.services[0]).pool.selected
            self._selected_by_any |= selected
            self._selected_by_all &= selected
