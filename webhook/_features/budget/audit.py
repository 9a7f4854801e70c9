"""A log line and an Event on the Node for each denial, and for each breach that was let through."""

import logging
from collections import OrderedDict

from webhook._features.budget.allocation import Draw
from webhook._kube.timing import Clock
from webhook._model import names
from webhook._rules.overrides import allows_disruption
from webhook._rules.reasons import taints_among
from webhook._rules.settings import UNSTOPPABLE_TAINTS
from webhook._rules.text import quoted
from webhook._runtime.recorder import EventReason, Recorder

log = logging.getLogger(__name__)

# For this many seconds, the same attempt counts as a retry. A tool may retry a denial for ever.
# An admitted write is reviewed again only if it loses a race, and a later one is a new breach.
_FOLD_DENIALS, _FOLD_OVERRIDES = 600.0, 10.0
_MAX_REMEMBERED = 5000  # one for each node of the largest cluster


class Trail:
    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self._recorder, self._clock = recorder, clock
        self._recorded: OrderedDict[int, float] = OrderedDict()  # attempt -> when it may recur

    def denied(self, draw: Draw, user: str) -> None:
        why = _breach(draw) if draw.breached else "too many nodes are being disrupted at once"
        note = f"Denied {_attempt(draw, user)}: {why}"
        if self._record(draw, EventReason.DISRUPTION_DENIED, note, _FOLD_DENIALS):
            log.warning("disruption denied", extra=_fields(draw, user))

    def overridden(self, draw: Draw, user: str) -> None:
        cause = _why_admitted(draw)
        note = f"Admitted {_attempt(draw, user)} because {cause}, though {_breach(draw)}"
        if self._record(draw, EventReason.DISRUPTION_OVERRIDDEN, note, _FOLD_OVERRIDES):
            log.warning("breach admitted", extra=_fields(draw, user) | {"because": cause})

    def _record(self, draw: Draw, reason: EventReason, note: str, fold: float) -> bool:
        """False for a dry run and for a retry, which leave nothing."""
        attempt, now = hash((draw.old.name, draw.old.uid, note)), self._clock.monotonic()
        if draw.dry_run or now < self._recorded.get(attempt, now):
            return False
        self._recorded[attempt] = now + fold
        self._recorded.move_to_end(attempt)
        if len(self._recorded) > _MAX_REMEMBERED:
            self._recorded.popitem(last=False)
        self._recorder.record(draw.old, reason, note)
        return True


def _fields(draw: Draw, user: str) -> dict[str, str]:
    return {"node": draw.old.name, "change": _change(draw), "user": user, "services": draw.breached}


def _attempt(draw: Draw, user: str) -> str:
    return f"a {_change(draw)} by {quoted(user, 200)}"


def _breach(draw: Draw) -> str:
    return f"it breaches the minimum of {draw.breached}"


def _change(draw: Draw) -> str:
    old, new = draw.old, draw.new
    if new is None:
        return "delete"
    if new.unschedulable and not old.unschedulable:
        return "cordon"
    return "taint" if set(new.taints).difference(old.taints) else "label change"


def _why_admitted(draw: Draw) -> str:
    node = draw.new or draw.old
    if allows_disruption(node, draw.now):
        return f"the node has {names.ALLOW_DISRUPTION}"
    if taints := taints_among(node, UNSTOPPABLE_TAINTS):
        return f"the node has the taint {taints[0]}"
    return "that user is exempt"
