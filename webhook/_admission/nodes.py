"""What to tell someone who changes or deletes a Node."""

from msgspec.structs import replace

from webhook._admission.assumed import AssumedChanges
from webhook._admission.budget import Budget
from webhook._admission.review import ADMIT, Decision, Request
from webhook._engine.impact import impact
from webhook._engine.snapshot import Snapshot
from webhook._kube.watch import Caches
from webhook._model.objects import Node
from webhook._model.wire import NODE
from webhook._rules import findings
from webhook._rules.reasons import (
    Reason,
    describe,
    has_false_exclude_label,
    node_reasons,
)


class NodeValidator:
    def __init__(self, snapshot: Snapshot, caches: Caches, budget: Budget | None) -> None:
        self._snapshot, self._caches, self._budget = snapshot, caches, budget
        self._assumed = AssumedChanges(snapshot)

    async def review(self, request: Request) -> Decision:
        rules = self._snapshot.rules
        old = self._with_known_health(NODE.read(request.old_object))
        deleted = request.operation == "DELETE"
        new = None if deleted else self._with_known_health(NODE.read(request.object))
        if (
            new
            and new.labels == old.labels
            and node_reasons(new, rules) == node_reasons(old, rules)
        ):
            return ADMIT

        notes = []
        if new and has_false_exclude_label(new) and not has_false_exclude_label(old):
            notes.append(findings.false_exclude_label(new.name))
        if (seconds := self._caches.stale_for) is not None:
            return Decision(warnings=[findings.stale_view(seconds), *notes])

        effects = impact(
            self._snapshot, {old.name: old}, {old.name: new}, assuming=self._assumed.pending()
        )
        warnings = findings.node_warnings(old.name, self._cause(new), effects)
        emptied = [effect for effect in effects if effect.loses_node and not effect.after.eligible]
        audit = findings.name_services(emptied, 900) if emptied else None

        ruling = await self._budget.rule(request, old, new) if self._budget else ADMIT
        if ruling.denial and not (self._budget and self._budget.advisory):
            return ruling
        if not request.dry_run:
            self._assumed.add(old, new)
        return Decision(
            warnings=[*warnings, *ruling.warnings, *notes],
            denial=ruling.denial,
            emptied=audit,
        )

    def _with_known_health(self, node: Node) -> Node:
        """The snapshot's conditions have the readiness grace applied; the review's do not."""
        known = self._snapshot.nodes.get(node.name)
        if known is None or known.uid != node.uid:
            return node
        return replace(node, ready=known.ready, network_unavailable=known.network_unavailable)

    def _cause(self, new: Node | None) -> str:
        if new is None:
            return "is being deleted"
        rules = self._snapshot.rules
        # A node that leaves a set was eligible, so any reason it has now is new.
        return describe(next(iter(node_reasons(new, rules)), Reason.NOT_SELECTED), new, rules)
