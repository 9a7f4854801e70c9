"""A work queue and its workers, shared so that trouble in one namespace stays in that namespace.

Someone else's webhook, a quota or an object's size can make writes fail or hang in one place while
the API server is well. So a failed key backs off, a namespace in which several keys fail gets one
worker with pauses, and a worker whose write hangs does not count as one.
"""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from cachetools import TTLCache

from webhook._kube.errors import ConflictError, KubeError, NotFoundError
from webhook._kube.timing import Backoff, Clock
from webhook._runtime.reverted_writes import Reverter
from webhook._runtime.writer import (
    Attempt,
    Failures,
    NotLeaderError,
    PostponedError,
    current_attempt,
)

K = TypeVar("K", bound=Hashable)
log = logging.getLogger(__name__)

# Hanging writes hold connections, and the client's 100 must also serve the watches and the Lease.
_EXTRA_PER_WORKER = 3
_KEYS_TO_THROTTLE = 3  # one bad object says nothing about its neighbours
_MEMORY = 3600.0
_TIMER_RESOLUTION = 0.001  # a shorter delay may end with no time gone by


def namespace_of(key: Hashable) -> str:
    """Keys that have none, such as the names of nodes, share the empty one."""
    return getattr(key, "namespace", "")


class _Lane(Generic[K]):
    """Namespaces are served round-robin, and within one the keys keep their order."""

    def __init__(self) -> None:
        self._namespaces: OrderedDict[str, OrderedDict[K, None]] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self._namespaces.values()))

    def __contains__(self, key: K) -> bool:
        return key in self._namespaces.get(namespace_of(key), ())

    def add(self, key: K) -> None:
        if (namespace := namespace_of(key)) not in self._namespaces:
            self._namespaces[namespace] = OrderedDict()
        self._namespaces[namespace][key] = None

    def discard(self, key: K) -> None:
        if keys := self._namespaces.get(namespace := namespace_of(key)):
            keys.pop(key, None)
            if not keys:
                del self._namespaces[namespace]

    def pop(self, allows: Callable[[str], bool]) -> K | None:
        for namespace, keys in self._namespaces.items():
            if allows(namespace):
                self._namespaces.move_to_end(namespace)
                self.discard(key := next(iter(keys)))
                return key
        return None


class WorkQueue(Generic[K]):
    """Coalesces by key, and never hands one key to two workers.

    Two lanes alternate, so that a small change need not wait behind a fan-out.
    With `express_first`, the bulk lane is served only while the express lane has nothing.
    """

    def __init__(self, *, express_first: bool = False) -> None:
        self._express: _Lane[K] = _Lane()
        self._bulk: _Lane[K] = _Lane()
        self._express_first, self._express_next = express_first, True
        self._active: set[K] = set()
        self._again: dict[K, bool] = {}  # active keys that were added again, and their lane
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._polled: set[K] = set()  # their timers are no sign of work
        self.changed = asyncio.Event()  # set it to make `take` look again

    def __len__(self) -> int:
        delayed = len(self._timers) - len(self._polled)
        return len(self._express) + len(self._bulk) + len(self._active) + delayed

    def add(self, keys: Iterable[K], *, express: bool = False) -> None:
        for key in keys:
            if key in self._active:
                self._again[key] = express or self._again.get(key, False)
            elif express:
                self._bulk.discard(key)
                self._express.add(key)
            elif key not in self._express:
                self._bulk.add(key)
        self.changed.set()

    def add_after(self, key: K, delay: float, *, express: bool = False) -> None:
        def fire() -> None:
            self._cancel_timer(key)
            self.add([key], express=express)

        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(delay, fire)

    def poll_after(self, key: K, delay: float) -> None:
        """Look at a key again, although there may be nothing to do for it."""
        self.add_after(key, delay, express=True)
        self._polled.add(key)

    async def take(self, allows: Callable[[str], bool] = lambda _: True) -> K:
        """The next key of a namespace that is allowed."""
        while True:
            lanes = self._express, self._bulk
            for lane in lanes if self._express_next else reversed(lanes):
                if (key := lane.pop(allows)) is not None:
                    self._express_next = self._express_first or lane is self._bulk
                    self._cancel_timer(key)
                    self._active.add(key)
                    return key
            self.changed.clear()
            await self.changed.wait()

    def done(self, key: K) -> None:
        self._active.remove(key)
        if key in self._again:
            self.add([key], express=self._again.pop(key))

    def close(self) -> None:
        for key in list(self._timers):
            self._cancel_timer(key)

    def _cancel_timer(self, key: K) -> None:
        self._polled.discard(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()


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
