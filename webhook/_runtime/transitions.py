"""Events for a Service that comes to be at risk, recovers, or is configured wrongly.

Robots make most node changes, and nobody reads their warnings.
"""

from collections.abc import Collection
from enum import Enum, auto

from webhook._engine.diagnosis import why_empty
from webhook._engine.sets import Pool, View
from webhook._engine.snapshot import Snapshot
from webhook._model import names
from webhook._model.objects import Key, Tier
from webhook._rules.dns_names import DnsSettings, name_problems
from webhook._rules.findings import shortfall
from webhook._rules.risk import Minimum, Tally
from webhook._rules.text import counted
from webhook._runtime.controller import Controller
from webhook._runtime.recorder import EventReason, ProblemReporter, Recorder


class _State(Enum):
    STARTING = auto()  # a Local Service that has not had a ready endpoint yet
    WELL = auto()
    BELOW_MINIMUM = auto()
    EMPTY = auto()


class TransitionController(Controller[Key]):
    name = "transitions"
    workers = 1

    def __init__(self, snapshot: Snapshot, recorder: Recorder, dns: DnsSettings) -> None:
        super().__init__(snapshot)
        self._recorder, self._dns = recorder, dns
        self._problems = ProblemReporter(recorder)
        # Diagnosis walks the nodes, and a pool's Services all empty for the same reason at once.
        self._diagnoses: dict[Pool, str] = {}
        # Taken now, before the first hash is written.
        self._states = {
            key: _inherited_state(view) for key, view in snapshot.services.items() if view.sets
        }

    def everything(self) -> Collection[Key]:
        services = self.snapshot.services.items()
        return [key for key, view in services if view.sets or view.policy.problems]

    def sets_changed(self, services: Collection[Key]) -> None:
        self._diagnoses.clear()
        self.wake(services)

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        if old and new and old.service.uid == new.service.uid:
            if (old.policy, old.service.annotations) == (new.policy, new.service.annotations):
                return
        else:
            self._states.pop(key, None)
        self._diagnoses.clear()
        self.wake([key])

    async def reconcile(self, key: Key) -> None:
        view = self.snapshot.services.get(key)
        self._problems.report(key, view.service if view else None, self._wrong(view))
        if view is None or not view.policy.covered:
            self._states.pop(key, None)
        elif view.sets:
            self._advance(view)

    def _wrong(self, view: View | None) -> list[str]:
        if view is None:
            return []
        problems = [problem.message for problem in view.policy.problems]
        if view.policy.dns:
            problems += name_problems(view.policy.dns.names, view.service.annotations, self._dns)
        return problems

    def _advance(self, view: View) -> None:
        assert view.sets is not None
        service, tally, minimum = view.service, view.sets.tally, view.policy.minimum
        before = self._states.get(service.key, _State.STARTING)
        now = _state(tally, minimum)
        if before is _State.STARTING and _awaits_pods(view):
            return
        recovered = before is _State.BELOW_MINIMUM and now is _State.WELL
        if recovered and view.policy.cannot_read(names.MIN_ELIGIBLE_NODES):
            return
        self._states[service.key] = now
        if now is before or (before, now) == (_State.STARTING, _State.WELL):
            return
        if now is _State.EMPTY:
            note = f"Has no eligible nodes: {self._diagnose(view)}"
            self._recorder.record(service, EventReason.NO_ELIGIBLE_NODES, note)
        elif now is _State.BELOW_MINIMUM:
            self._recorder.record(
                service, EventReason.BELOW_MINIMUM, f"Has {shortfall(tally, minimum)}"
            )
        else:
            note = f"Has {counted(tally.eligible, 'eligible node')}; its minimum is {minimum.nodes}"
            self._recorder.record(service, EventReason.ELIGIBLE_NODES_RESTORED, note)

    def _diagnose(self, view: View) -> str:
        assert view.sets is not None
        if view.sets.ranking:
            return why_empty(self.snapshot, view)
        if view.sets.pool not in self._diagnoses:
            self._diagnoses[view.sets.pool] = why_empty(self.snapshot, view)
        return self._diagnoses[view.sets.pool]


def _state(tally: Tally, minimum: Minimum) -> _State:
    if not minimum.at_risk(tally):
        return _State.WELL
    return _State.BELOW_MINIMUM if tally.eligible else _State.EMPTY


def _awaits_pods(view: View) -> bool:
    ranking = view.sets.ranking if view.sets else None
    return ranking is not None and Tier.READY not in ranking.tiers.values()


def _inherited_state(view: View) -> _State:
    """What the last leader knew, as far as the stored count shows it.

    So a restart repeats no Event, and a change made while nobody led still gets one.
    """
    assert view.sets is not None
    stored, hashed = view.service.stamp.size or "", view.hashed
    if hashed is None or not (stored.isascii() and stored.isdigit() and len(stored) < 10):
        return _State.STARTING
    if int(stored) == len(hashed) or hashed is not view.sets.eligible:
        return _state(view.sets.tally, view.policy.minimum)
    return _state(Tally.of(int(stored)), view.policy.minimum)
