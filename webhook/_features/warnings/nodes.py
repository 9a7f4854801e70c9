"""What to tell someone who changes or deletes a Node."""

from collections.abc import Iterator

from webhook._admission.review import ADMIT, Decision
from webhook._admission.subjects import Review
from webhook._engine.judgement import Change, Judgement, can_matter
from webhook._engine.losses import Doubt
from webhook._features.warnings.assumed import AssumedChanges
from webhook._kube.pacing import Share
from webhook._model.objects import Node
from webhook._rules import findings
from webhook._rules.daemon_sets import evicting_taints
from webhook._rules.marks import describe_mark, marks_of
from webhook._rules.reasons import Reason, describe, has_false_exclude_label
from webhook._rules.text import one_line
from webhook._runtime.context import Context

_AUDIT_WIDTH = 900
_LONGEST_WAIT = 1.0  # of the 2 s that the API server gives a review


class NodeWarnings:
    def __init__(self, context: Context) -> None:
        self._snapshot, self._caches = context.snapshot, context.caches
        self._clock = context.clock
        self._assumed = AssumedChanges(context.snapshot, context.clock.monotonic)
        self._share = Share()

    async def review(self, review: Review) -> Decision:
        old, new = review.nodes
        notes = findings.annotation_warnings(new, self._clock.unix(), since=old) if new else []
        if not can_matter(self._snapshot, old, new):
            return Decision(notes=notes) if notes else ADMIT
        if new and has_false_exclude_label(new) and not has_false_exclude_label(old):
            notes.append(findings.false_exclude_label(new.name))
        if (seconds := self._caches.stale_for) is not None:
            return Decision(warnings=[findings.stale_view(seconds)], notes=notes)

        # A late warning is only lost, but a late denial admits. So the budget goes first.
        arrived = self._clock.monotonic()
        await self._share.turn()
        assuming = self._assumed.pending()
        if not review.request.dry_run:
            self._assumed.add(old, new)
        if self._clock.monotonic() - arrived > _LONGEST_WAIT:
            return Decision(warnings=[findings.TOO_BUSY], notes=notes)

        judgement = Judgement(self._snapshot, Change.of_node(old, new), assuming=assuming)
        warnings = findings.node_warnings(
            old.name, self._cause(old, new, judgement), judgement.effects
        )
        if new and (possible := judgement.possible_breaches()):
            warnings.insert(0, findings.possible_harm(possible, _doubt(old, new, judgement)))
        return Decision(warnings=warnings, notes=notes, audit=dict(_audit(judgement)))

    def _cause(self, old: Node, new: Node | None, judgement: Judgement) -> str:
        """A phrase to follow the node's name."""
        snapshot = self._snapshot
        if new is None:
            return "is being deleted"
        known = snapshot.node_reasons(old)
        for reason in snapshot.node_reasons(new):
            if reason not in known:
                return describe(reason, new, snapshot.rules)
        if marks := marks_of(new) - marks_of(old):
            return describe_mark(min(marks))
        if taint := _new_evicting_taint(old, new):
            return f"has the taint {taint}"
        if judgement.taken:
            return "no longer matches its DaemonSet"
        return describe(Reason.NOT_SELECTED, new, snapshot.rules)


def _new_evicting_taint(old: Node, new: Node) -> str | None:
    keys = [taint.key for taint in evicting_taints(new).difference(old.taints)]
    return f"{one_line(min(keys), 64)}:NoExecute" if keys else None


def _doubt(old: Node, new: Node, judgement: Judgement) -> str:
    node = findings.node_phrase(new.name)
    if Doubt.TAINT in judgement.doubts:
        return f"the taint {_new_evicting_taint(old, new)} may evict its Pods from {node}"
    return f"nodeward cannot read DaemonSets, so cannot tell whether {node} keeps its Pods"


def _audit(judgement: Judgement) -> Iterator[tuple[str, str]]:
    emptied = [e for e in judgement.effects if e.loses_node and not e.after.eligible]
    unserved = [e for e in judgement.effects if e.before.serving and not e.after.serving]
    for key, effects in (("no-eligible-nodes", emptied), ("no-serving-nodes", unserved)):
        if effects:
            yield key, findings.name_services(effects, _AUDIT_WIDTH)
