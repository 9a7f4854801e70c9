"""A work queue that coalesces by key and never hands one key to two workers."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Two lanes are served in turn, so that a small change need not wait behind a fan-out."""

    def __init__(self) -> None:
        self._express: OrderedDict[K, None] = OrderedDict()
        self._bulk: OrderedDict[K, None] = OrderedDict()
        self._express_next = True
        self._active: set[K] = set()
        self._again: dict[K, bool] = {}  # active keys that were added again, and their lane
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._work = asyncio.Event()

    def __len__(self) -> int:
        return len(self._express) + len(self._bulk) + len(self._active) + len(self._timers)

    def add(self, keys: Iterable[K], *, express: bool = False) -> None:
        for key in keys:
            if key in self._active:
                self._again[key] = express or self._again.get(key, False)
            elif express:
                self._bulk.pop(key, None)
                self._express[key] = None
            elif key not in self._express:
                self._bulk[key] = None
        self._work.set()

    def add_after(self, key: K, delay: float, *, express: bool = False) -> None:
        def fire() -> None:
            del self._timers[key]
            self.add([key], express=express)

        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(delay, fire)

    async def take(self) -> K:
        while not (self._express or self._bulk):
            self._work.clear()
            await self._work.wait()
        express = self._express and (self._express_next or not self._bulk)
        self._express_next = not express
        key, _ = (self._express if express else self._bulk).popitem(last=False)
        self._cancel_timer(key)
        self._active.add(key)
        return key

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
