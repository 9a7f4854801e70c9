"""What every controller shares: a queue fed by the snapshot, workers, and restraint in writing."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from http import HTTPStatus
from typing import ClassVar, Generic

from webhook._engine.snapshot import Observer
from webhook._kube.client import Reply
from webhook._kube.errors import ApiError, KubeError
from webhook._model.objects import Key, Node, Service
from webhook._runtime.context import Context
from webhook._runtime.queue import K, WorkQueue
from webhook._runtime.recent import Recent
from webhook._runtime.recorder import EventReason
from webhook._runtime.reverted_writes import Fights, Subject, report_fight
from webhook._runtime.worker_pool import Crew, Failures
from webhook._runtime.workers import QUEUE_DEPTH, Readings
from webhook._runtime.write_context import PostponedError, Write

log = logging.getLogger(__name__)

_FAN_OUT = 16  # a change that touches more keys than this goes to the bulk lane
_FAILURES_TO_TELL = 3
_TELL_AGAIN_AFTER = 1200.0  # well within the hour for which the API server keeps an Event
# An object's owner can do nothing about these.
_SERVER_TROUBLE = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
)


class Controller(Observer, ABC, Generic[K]):
    name: ClassVar[str]
    workers: ClassVar[int] = 2

    def __init__(self, context: Context) -> None:
        self.context, self.snapshot = context, context.snapshot
        self.writer, self.recorder = context.writer, context.recorder
        self.queue: WorkQueue[K] = WorkQueue()
        context.errors.setdefault(self.name, 0)
        self._fights = Fights(context.client, context.clock)
        self._complaints: Recent[Hashable, bool] = Recent(context.clock, _TELL_AGAIN_AFTER)

    @abstractmethod
    def everything(self) -> Collection[K]:
        """The keys to look at when leadership begins."""

    @abstractmethod
    async def reconcile(self, key: K) -> None:
        """Make one thing right, from the caches as they are now, whatever event woke us."""

    async def prepare(self) -> None:
        """Whatever must be done before the first reconcile. Changes meanwhile are queued."""

    def subject(self, key: K) -> Service | Node | None:
        """Where an Event about a key's writes goes: to the Service or the Node of that name."""
        if isinstance(key, Key):
            view = self.snapshot.services.get(key)
            return view.service if view else None
        return self.snapshot.nodes.get(str(key))

    def failed(self, error: Exception) -> None:
        self.context.errors[self.name] += 1
        log.error("observing a change failed", exc_info=error, extra={"controller": self.name})

    def readings(self) -> Readings:
        return {QUEUE_DEPTH: {self.name: len(self.queue)}}

    def wake(self, keys: Collection[K]) -> None:
        self.queue.add(keys, express=len(keys) <= _FAN_OUT)

    async def run(self) -> None:
        with self.snapshot.observed_by(self):
            self.queue.add(self.everything())
            await self.prepare()
            await Crew(self, self.workers, self.context.clock, self.context.errors).run()

    # What the crew calls

    async def before_write(self, key: K, write: Write) -> None:
        identity = self._identity(key)
        if opponent := await self._fights.new_round(identity, write):
            note = report_fight(self.writer, self.name, key, opponent)
            self._complain(key, EventReason.WRITE_UNDONE, note, about=opponent.manager)
        if wait := self._fights.wait(identity, write):
            raise PostponedError(wait)

    def after_write(self, key: K, write: Write, reply: Reply) -> None:
        self._fights.stored(self._identity(key), write, reply)

    def write_failed(self, key: K, error: KubeError, failures: Failures) -> None:
        refused = isinstance(error, ApiError) and error.status not in _SERVER_TROUBLE
        if failures.hung or (refused and failures.count >= _FAILURES_TO_TELL):
            note = f"nodeward's {self.name} write failed, and will be tried again: {error}"
            if failures.hung and not refused:
                note += "; an admission webhook that does not answer can cause this"
            self._complain(key, EventReason.WRITE_FAILED, note)

    def _identity(self, key: K) -> Subject:
        subject = self.subject(key)
        return Subject(key, subject.uid if subject else "")

    def _complain(self, key: K, reason: EventReason, note: str, about: str = "") -> None:
        complaint = self._identity(key), reason, about
        if (subject := self.subject(key)) and not self._complaints.get(complaint):
            self._complaints.put(complaint, True)
            self.recorder.record(subject, reason, note)
