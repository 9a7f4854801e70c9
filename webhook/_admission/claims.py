"""Which draws on a budget fit, given the reservations. `_budget` does the talking."""

from collections.abc import Iterable
from dataclasses import dataclass

from webhook._admission.assumed import is_pending
from webhook._admission.ledger import Page
from webhook._admission.review import Decision
from webhook._engine.impact import Overlay, impact
from webhook._engine.sets import Pool
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Node
from webhook._rules import findings
from webhook._rules.risk import Effect


@dataclass(eq=False)
class Claim:
    """One review's draw on the budgets."""

    old: Node
    new: Node | None
    dry_run: bool
    decision: Decision | None = None

    def effects(self, snapshot: Snapshot, assuming: Overlay) -> list[Effect]:
        """Its effect on the Services that declare a minimum."""
        name = self.old.name
        effects = impact(snapshot, {name: self.old}, {name: self.new}, assuming=assuming)
        return [effect for effect in effects if effect.minimum.declared]


class Judgement:
    """Grants claims in order, each on top of those before it.

    `live` holds nodes that were read afresh, to be believed over the snapshot.
    """

    def __init__(
        self, snapshot: Snapshot, claims: Iterable[Claim], page: Page, live: Overlay
    ) -> None:
        self.granted: list[Claim] = []
        self.denied: dict[Claim, Decision] = {}
        self._page = page
        self._breached: set[Pool] = set()
        # The reserved nodes whose write we have not seen. They count as gone.
        self._pending = dict.fromkeys(
            name
            for name, reservation in page.reservations.items()
            if is_pending(live.get(name, snapshot.nodes.get(name)), reservation.resource_version)
        )
        for claim in claims:
            effects = claim.effects(snapshot, {**live, **self._pending})
            if breaches := [effect for effect in effects if effect.breach]:
                others = [name for name in self._pending if name != claim.old.name]
                denial = findings.denial(claim.old.name, breaches, others)
                self.denied[claim] = Decision(denial=denial)
                views = (snapshot.services[effect.services[0]] for effect in breaches)
                self._breached.update(view.sets.pool for view in views if view.sets)
            else:
                self.granted.append(claim)
                self._pending[claim.old.name] = None

    def suspects(self) -> list[str]:
        """The nodes that count against the denied claims, and may be back without our knowing."""
        if not self.denied:
            return []
        names = [name for name in self._pending if name in self._page.reservations]
        for pool in self._breached:
            names += pool.members.lines.keys() - pool.available.lines
        # A node that was relabelled a moment ago is no member, but the ledger still names it.
        names += (
            name
            for name in reversed(self._page.reservations)
            if any(name not in pool.members for pool in self._breached)
        )
        return list(dict.fromkeys(names))
