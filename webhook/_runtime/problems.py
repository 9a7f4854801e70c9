"""Keeps an `InvalidConfiguration` Event on a Service for as long as its problem lasts."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from webhook._kube.timing import Clock
from webhook._model.objects import Key, Service
from webhook._model.times import format_time
from webhook._runtime.recorder import EventReason, Recorder

# The API server keeps an Event for an hour by default. At a third of that, a reminder that is lost
# in a change of leader leaves no gap.
_REMINDER_PERIOD = 1200
_TOO_FRESH = 60  # a problem that was reported this recently can wait for the next round


class ProblemReporter:
    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self._recorder, self._clock = recorder, clock
        # Each problem of a Service, with the Unix time at which it was first reported.
        self._known: dict[Key, tuple[Service, dict[str, float]]] = {}

    def report(self, key: Key, service: Service | None, problems: Iterable[str]) -> None:
        """`problems` are all that the Service has now. Only the new ones are recorded."""
        before, known = self._known.pop(key, (None, dict[str, float]()))
        if service and (current := set(problems)):
            known = known if before and before.uid == service.uid else {}
            now = self._clock.unix()
            self._known[key] = service, {each: known.get(each, now) for each in current}
            self._record(service, current - known.keys())

    @contextmanager
    def reminding(self) -> Iterator[None]:
        """Within this block, the problems that last are recorded again before they expire."""
        reminders = asyncio.create_task(self._remind())
        try:
            yield
        finally:
            reminders.cancel()

    async def _remind(self) -> None:
        # Reminders fall on round times, so that frequent changes of leader cannot put them off.
        # The time in the note also sets each apart from the last, which would count as a repeat.
        while True:
            now = self._clock.unix()
            due = (now // _REMINDER_PERIOD + 1) * _REMINDER_PERIOD
            await asyncio.sleep(due - now)
            ending = f" (still so at {format_time(due)})"
            for service, problems in self._known.values():
                lasting = (each for each, since in problems.items() if due - since > _TOO_FRESH)
                self._record(service, (each + ending for each in lasting))

    def _record(self, service: Service, notes: Iterable[str]) -> None:
        for note in sorted(notes):
            self._recorder.record(service, EventReason.INVALID_CONFIGURATION, note)
