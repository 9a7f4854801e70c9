"""The workers of one queue, shared so that trouble in one namespace stays in that namespace.

Someone else's webhook, a quota or an object's size can make writes fail or hang in one place while
the API server is well. Three things keep that from everyone else:

- A write that failed is not sent again until its object's back-off is over.
- A namespace in which several objects fail, or writes hang, gets one worker, with pauses.
- A worker whose write hangs is replaced for the time being.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, Protocol

from webhook._kube.client import Reply
from webhook._kube.errors import ConflictError, KubeError, NotFoundError
from webhook._kube.timing import Backoff, Clock
from webhook._runtime.queue import K, WorkQueue, namespace_of
from webhook._runtime.recent import Recent
from webhook._runtime.write_context import PostponedError, Write, current_turn
from webhook._runtime.writer import NotLeaderError

log = logging.getLogger(__name__)

_HANGING_AFTER = 1.0  # a write normally takes a hundredth of this
# Hanging writes hold connections, and the client's 100 must also serve the watches and the Lease.
_STAND_INS_PER_WORKER = 3
_OBJECTS_TO_BLAME_A_NAMESPACE = 3  # one bad object says nothing about its neighbours
_MEMORY = 3600.0
_TIMER_RESOLUTION = 0.001  # a shorter delay may end with no time gone by


@dataclass
class Failures:
    """The failures of one key since it last succeeded."""

    count: int = 0
    hung: bool = False  # the last one did
    intent: int | None = None  # of the write that failed last
    not_before: float = 0.0
    backoff: Backoff = field(default_factory=lambda: Backoff(0.1, 60))


class Job(Protocol[K]):
    """What a crew works for."""

    queue: WorkQueue[K]

    @property
    def name(self) -> str: ...

    async def reconcile(self, key: K) -> None: ...

    async def before_write(self, key: K, write: Write) -> None:
        """May raise PostponedError."""

    def after_write(self, key: K, write: Write, reply: Reply) -> None: ...

    def write_failed(self, key: K, error: KubeError, failures: Failures) -> None: ...


@dataclass
class _Suspicion(Generic[K]):
    """What has gone wrong in a namespace since a write last succeeded there."""

    failed: set[K] = field(default_factory=set)  # only as many as it takes to blame it
    not_before: float = 0.0
    backoff: Backoff = field(default_factory=lambda: Backoff(0.1, 2))

    @property
    def blamed(self) -> bool:
        return len(self.failed) >= _OBJECTS_TO_BLAME_A_NAMESPACE


class Crew(Generic[K]):
    def __init__(self, job: Job[K], workers: int, clock: Clock, errors: Counter[str]) -> None:
        self.job, self.clock = job, clock
        self.failures: Recent[K, Failures] = Recent(clock, _MEMORY)
        self._workers, self._errors = workers, errors
        self._suspicions: Recent[str, _Suspicion[K]] = Recent(clock, _MEMORY)
        self._busy: Counter[str] = Counter()  # turns, by namespace
        self._hanging: Counter[str] = Counter()  # likewise
        self._running = 0
        self._short_handed = asyncio.Event()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    while self._running < self._wanted:
                        self._running += 1
                        tasks.create_task(self._work())
                    await self._short_handed.wait()
                    self._short_handed.clear()
        finally:
            self._running = 0
            self.job.queue.close()

    def hangs(self, namespace: str) -> None:
        self._hanging[namespace] += 1
        self._regulate(namespace)
        self._short_handed.set()

    def succeeded(self, namespace: str) -> None:
        self._suspicions.discard(namespace)

    @property
    def _wanted(self) -> int:
        return self._workers + min(self._hanging.total(), self._workers * _STAND_INS_PER_WORKER)

    async def _work(self) -> None:
        while self._running <= self._wanted:
            key = await self.job.queue.take()
            namespace, turn = namespace_of(key), _Turn(self, key)
            current_turn.set(turn)
            self._busy[namespace] += 1
            self._regulate(namespace)
            try:
                await self._attempt(key, turn)
            finally:
                _decrement(self._busy, namespace)
                if turn.hung:
                    _decrement(self._hanging, namespace)
                self._regulate(namespace)
                self.job.queue.done(key)
            # Most reconciles find nothing to do and never wait. Reviews must get their turn.
            await asyncio.sleep(0)
        self._running -= 1

    async def _attempt(self, key: K, turn: "_Turn[K]") -> None:
        fields = {"controller": self.job.name, "object": key}
        try:
            await self.job.reconcile(key)
            self.failures.discard(key)
        except PostponedError as postponed:
            self.job.queue.add_after(key, max(postponed.delay, _TIMER_RESOLUTION))
        except (ConflictError, NotFoundError, NotLeaderError) as error:
            log.debug("cache is behind; retrying", extra=fields | {"error": error})
            self.job.queue.add_after(key, self._failures_of(key).backoff.delay(), express=True)
        except KubeError as error:
            log.warning("write failed; retrying", extra=fields | {"error": error})
            self._back_off(key, turn, error)
        except Exception:
            self._errors[self.job.name] += 1
            log.exception("reconcile failed; retrying", extra=fields)
            self.job.queue.add_after(key, self._failures_of(key).backoff.delay())

    def _failures_of(self, key: K) -> Failures:
        self.failures.put(key, failures := self.failures.get(key) or Failures())
        return failures

    def _back_off(self, key: K, turn: "_Turn[K]", error: KubeError) -> None:
        now, failures = self.clock.monotonic(), self._failures_of(key)
        delay = max(failures.backoff.delay(), error.retry_after)
        failures.count += 1
        failures.hung, failures.intent, failures.not_before = turn.hung, turn.intent, now + delay
        self.job.queue.add_after(key, delay)

        suspicion = self._suspicions.get(namespace_of(key)) or _Suspicion()
        self._suspicions.put(namespace_of(key), suspicion)
        if not suspicion.blamed:
            suspicion.failed.add(key)
        if suspicion.blamed:
            suspicion.not_before = now + max(suspicion.backoff.delay(), error.retry_after)
        self.job.write_failed(key, error, failures)

    def _regulate(self, namespace: str) -> None:
        """Decide whether a namespace may have one more worker."""
        queue, suspicion = self.job.queue, self._suspicions.get(namespace)
        if self._hanging[namespace] > 1 or (
            suspicion and suspicion.blamed and self._busy[namespace]
        ):
            queue.pause(namespace)
        elif suspicion and (wait := suspicion.not_before - self.clock.monotonic()) > 0:
            queue.pause(namespace, wait)
        else:
            queue.resume(namespace)


class _Turn(Generic[K]):
    """One worker's reconcile of one key."""

    def __init__(self, crew: Crew[K], key: K) -> None:
        self.hung = False
        self.intent: int | None = None  # of its last write
        self._crew, self._key = crew, key

    async def clear(self, write: Write) -> None:
        # A write with other content goes at once: its owner may just have mended the cause.
        failures, now = self._crew.failures.get(self._key), self._crew.clock.monotonic()
        if failures and failures.intent == write.intent and now < failures.not_before:
            raise PostponedError(failures.not_before - now)
        await self._crew.job.before_write(self._key, write)

    @contextmanager
    def sending(self, write: Write) -> Iterator[None]:
        self.intent = write.intent
        timer = asyncio.get_running_loop().call_later(_HANGING_AFTER, self._hang)
        try:
            yield
        finally:
            timer.cancel()

    def stored(self, write: Write, reply: Reply) -> None:
        self._crew.succeeded(namespace_of(self._key))
        self._crew.job.after_write(self._key, write, reply)

    def _hang(self) -> None:
        if not self.hung:
            self.hung = True
            self._crew.hangs(namespace_of(self._key))


def _decrement(counts: Counter[str], key: str) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
