"""Reconciles the keys of a queue, so that trouble in one namespace stays in that namespace.

Someone else's webhook, a quota or an object's size can make writes fail or hang in one place while
the API server is well. So a failed key backs off, a namespace in which several keys fail gets one
worker with pauses, and a worker whose write hangs does not count as one.
"""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar, Generic

from cachetools import TTLCache

from webhook._kube.errors import ConflictError, KubeError, NotFoundError
from webhook._kube.timing import Backoff, Clock
from webhook._runtime.queue import K, WorkQueue, namespace_of
from webhook._runtime.reverted_writes import Reverter
from webhook._runtime.writer import (
    Attempt,
    Failures,
    NotLeaderError,
    PostponedError,
    current_attempt,
)

log = logging.getLogger(__name__)

# Hanging writes hold connections, and the client's 100 must also serve the watches and the Lease.
_EXTRA_PER_WORKER = 3
_KEYS_TO_THROTTLE = 3  # one bad object says nothing about its neighbours
_MEMORY = 3600.0
_TIMER_RESOLUTION = 0.001  # a shorter delay may end with no time gone by


@dataclass
class _Trouble(Generic[K]):
    """What has gone wrong in a namespace since a write last succeeded there."""

    keys: set[K] = field(default_factory=set)
    pauses: int = 0  # that have yet to end
    backoff: Backoff = field(default_factory=lambda: Backoff(0.1, 2))


class WorkerPool(ABC, Generic[K]):
    name: ClassVar[str]
    workers: ClassVar[int] = 2

    def __init__(self, queue: WorkQueue[K], clock: Clock, errors: Counter[str]) -> None:
        self.queue = queue
        self._monotonic, self._errors = clock.monotonic, errors
        self._attempts: dict[K, Attempt] = {}  # those in progress
        self._failures = TTLCache[K, Failures](math.inf, _MEMORY, clock.monotonic)
        self._trouble = TTLCache[str, _Trouble[K]](math.inf, _MEMORY, clock.monotonic)

    @abstractmethod
    async def reconcile(self, key: K) -> None:
        """Make one thing right, from the caches as they are now, whatever event woke us."""

    @abstractmethod
    def write_failed(self, key: K, error: KubeError, attempt: Attempt) -> None:
        """The key will be tried again."""

    def write_reverted(self, key: K, reverter: Reverter) -> None:
        """Called only for keys that have a uid."""
        raise NotImplementedError

    def uid_of(self, key: K) -> str | None:
        return None

    async def run(self) -> None:
        changed = self.queue.changed
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    while self._is_full():
                        changed.clear()
                        await changed.wait()
                    key = await self.queue.take(self._allows)
                    failures = self._failures.get(key) or Failures()
                    self._attempts[key] = Attempt(None, failures, changed.set)
                    tasks.create_task(self._work(key, self._attempts[key]))
        finally:
            for key in list(self._attempts):  # their tasks were cancelled before they began
                self._finish(key)
            self.queue.close()

    def _is_full(self) -> bool:
        stalled = sum(each.hung or each.urgent for each in self._attempts.values())
        return len(self._attempts) >= self.workers + min(stalled, self.workers * _EXTRA_PER_WORKER)

    def _allows(self, namespace: str) -> bool:
        busy = [each for key, each in self._attempts.items() if namespace_of(key) == namespace]
        trouble = self._trouble.get(namespace)
        if trouble and len(trouble.keys) >= _KEYS_TO_THROTTLE:
            return not (busy or trouble.pauses)
        return sum(each.hung and not each.urgent for each in busy) < 2

    async def _work(self, key: K, attempt: Attempt) -> None:
        current_attempt.set(attempt)
        fields = {"controller": self.name, "object": key}
        try:
            attempt.uid = self.uid_of(key)
            await self.reconcile(key)
            self._failures.pop(key, None)
        except PostponedError as postponed:
            self.queue.add_after(key, max(postponed.delay, _TIMER_RESOLUTION))
            if postponed.reverter:
                self.write_reverted(key, postponed.reverter)
        except (ConflictError, NotFoundError, NotLeaderError) as error:
            log.debug("cache is behind; retrying", extra=fields | {"error": error})
            self._retry(key, attempt.failures, express=True)
        except KubeError as error:
            log.warning("write failed; retrying", extra=fields | {"error": error})
            failures = attempt.failures
            failures.count, failures.intent = failures.count + 1, attempt.intent
            failures.not_before = self._monotonic() + self._retry(key, failures, error.retry_after)
            if attempt.intent is not None and not attempt.urgent:
                self._throttle(key, error.retry_after)
            self.write_failed(key, error, attempt)
        except Exception:
            self._errors[self.name] += 1
            log.exception("reconcile failed; retrying", extra=fields)
            self._retry(key, attempt.failures)
        finally:
            self._finish(key)

    def _finish(self, key: K) -> None:
        if self._attempts.pop(key).stored:
            self._trouble.pop(namespace_of(key), None)
        self.queue.done(key)
        self.queue.changed.set()

    def _retry(
        self, key: K, failures: Failures, at_least: float = 0, *, express: bool = False
    ) -> float:
        self._failures[key], delay = failures, max(failures.backoff.delay(), at_least)
        self.queue.add_after(key, delay, express=express)
        return delay

    def _throttle(self, key: K, at_least: float) -> None:
        def resume() -> None:
            trouble.pauses -= 1
            self.queue.changed.set()

        trouble = self._trouble.get(namespace_of(key)) or _Trouble()
        self._trouble[namespace_of(key)] = trouble
        trouble.keys.add(key)
        if len(trouble.keys) >= _KEYS_TO_THROTTLE:
            trouble.pauses += 1
            asyncio.get_running_loop().call_later(max(trouble.backoff.delay(), at_least), resume)
