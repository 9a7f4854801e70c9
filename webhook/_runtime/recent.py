"""Short-term memory about objects, which needs no word of their deletion."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from webhook._kube.timing import Clock

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    """A mapping that forgets each value some time after it was put."""

    def __init__(self, clock: Clock, lifetime: float) -> None:
        self._clock, self._lifetime = clock, lifetime
        self._entries: OrderedDict[K, tuple[float, V]] = OrderedDict()  # the oldest first

    def get(self, key: K) -> V | None:
        expires, value = self._entries.get(key, (0, None))
        return value if self._clock.monotonic() < expires else None

    def put(self, key: K, value: V) -> None:
        now = self._clock.monotonic()
        self._entries[key] = now + self._lifetime, value
        self._entries.move_to_end(key)
        while next(iter(self._entries.values()))[0] <= now:
            self._entries.popitem(last=False)

    def discard(self, key: K) -> None:
        self._entries.pop(key, None)
