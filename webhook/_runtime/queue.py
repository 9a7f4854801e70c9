"""A work queue that coalesces by key and never hands one key to two workers."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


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
    """Two lanes are served in turn, so that a small change need not wait behind a fan-out.

    With `express_first`, the bulk lane is served only while the express lane has nothing.
    """

    def __init__(self, *, express_first: bool = False) -> None:
        self._express: _Lane[K] = _Lane()
        self._bulk: _Lane[K] = _Lane()
        self._express_first, self._express_next = express_first, True
        self._active: set[K] = set()
        self._again: dict[K, bool] = {}  # active keys that were added again, and their lane
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self.changed = asyncio.Event()  # set it to make `take` look again

    def __len__(self) -> int:
        return len(self._express) + len(self._bulk) + len(self._active) + len(self._timers)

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
            del self._timers[key]
            self.add([key], express=express)

        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(delay, fire)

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
        if timer := self._timers.pop(key, None):
            timer.cancel()
