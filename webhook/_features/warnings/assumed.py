"""Node changes that were admitted a moment ago, and that the watch has not delivered yet.

`kubectl cordon a b` sends its writes about 5 ms apart, faster than a watch may deliver. Only
warnings use what is kept here: an admitted change may never be stored.
"""

from collections.abc import Callable
from typing import NamedTuple

from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Node, is_pending

LIFETIME = 3.0


class _Change(NamedTuple):
    base_version: str
    result: Node | None
    expires: float


class AssumedChanges:
    def __init__(self, snapshot: Snapshot, clock: Callable[[], float]) -> None:
        self._snapshot, self._clock = snapshot, clock
        self._changes: dict[str, _Change] = {}

    def add(self, old: Node, new: Node | None) -> None:
        self._changes[old.name] = _Change(old.version, new, self._clock() + LIFETIME)

    def pending(self) -> dict[str, Node | None]:
        if not self._changes:
            return {}
        now = self._clock()
        self._changes = {
            name: change
            for name, change in self._changes.items()
            if now < change.expires
            and is_pending(self._snapshot.nodes.get(name), change.base_version)
        }
        return {name: change.result for name, change in self._changes.items()}
