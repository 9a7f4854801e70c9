"""Keeps an `InvalidConfiguration` Event on a Service for as long as its problem lasts."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from webhook._kube.clock import Clock
from webhook._model.objects import Key, Service
from webhook._model.times import format_time
from webhook._runtime.recorder import EventReason, Recorder

# The API server keeps an Event for an hour by default. At a third of that, a reminder that is lost
# in a change of leader leaves no gap.
_REMINDER_PERIOD = 1200


class ProblemReporter:
    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self._recorder, self._clock = recorder, clock
        self._known: dict[Key, tuple[Service, set[str]]] = {}

    def report(self, key: Key, service: Service | None, problems: Iterable[str]) -> None:
        """`problems` are all that the Service has now. Only the new ones are recorded."""
        before, known = self._known.pop(key, (None, set[str]()))
        if service and (current := set(problems)):
            self._known[key] = service, current
            self._record(
                service, current - known if before and before.uid == service.uid else current
            )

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
            for service, problems in self._known.values():
                self._record(
                    service, (f"{each} (still so at {format_time(due)})" for each in problems)
                )

    def _record(self, service: Service, notes: Iterable[str]) -> None:
        for note in sorted(notes):
            self._recorder.record(service, EventReason.INVALID_CONFIGURATION, note)
