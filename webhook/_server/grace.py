"""Holds back a healthy node's turn for the worse, so that a kubelet restart moves nothing."""

import asyncio

from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Key, Node
from webhook._model.resources import NODES
from webhook._rules.reasons import is_healthy


class ReadinessGrace:
    """Stands between the Node watch and the snapshot, since the engine has no clock.

    A healthy node is graced already, so that a review which is ahead of the watch sees it as the
    snapshot soon will. Its timer starts at the first bad report.
    """

    def __init__(self, snapshot: Snapshot, seconds: float) -> None:
        self._snapshot, self._seconds = snapshot, seconds
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def put(self, node: Node) -> None:
        known = self._snapshot.nodes.get(node.name)
        if not node.alive and known and known.uid == node.uid and self._has_grace(known):
            if node.name not in self._timers:
                loop = asyncio.get_running_loop()
                self._timers[node.name] = loop.call_later(self._seconds, self._expire, node.name)
            self._snapshot.put_node(node, graced=True)
        else:
            self._stop_timer(node.name)
            self._snapshot.put_node(node, graced=self._has_grace(node))

    def delete(self, key: Key) -> None:
        self._stop_timer(key.name)
        self._snapshot.delete(NODES, key)

    def _has_grace(self, node: Node) -> bool:
        if node.name in self._timers:
            return True
        return self._seconds > 0 and node.alive and is_healthy(node, self._snapshot.rules)

    def _expire(self, name: str) -> None:
        del self._timers[name]
        self._snapshot.put_node(self._snapshot.nodes[name], graced=False)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
