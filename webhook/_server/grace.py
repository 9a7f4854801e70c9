"""Holds back a healthy node's turn for the worse, so that a kubelet restart moves nothing."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Key, Node
from webhook._rules.reasons import is_healthy


class _Held(NamedTuple):
    actual: Node
    timer: asyncio.TimerHandle


class ReadinessGrace:
    """Stands between the Node watch and the snapshot, since the rules have no clock."""

    def __init__(self, snapshot: Snapshot, seconds: float) -> None:
        self._snapshot, self._seconds = snapshot, seconds
        self._held: dict[str, _Held] = {}

    def put(self, node: Node) -> None:
        known = self._snapshot.nodes.get(node.name)
        failing = not node.ready or node.network_unavailable
        held = self._held.get(node.name)
        if (
            self._seconds
            and failing
            and known
            and known.uid == node.uid
            and (held or self._is_well(known))
        ):
            timer = held.timer if held else self._start_timer(node.name)
            self._held[node.name] = _Held(node, timer)
            node = replace(node, ready=True, network_unavailable=False)
        else:
            self._stop_timer(node.name)
        self._snapshot.put_node(node)

    def delete(self, key: Key) -> None:
        self._stop_timer(key.name)
        self._snapshot.delete_node(key.name)

    def _is_well(self, node: Node) -> bool:
        return (
            node.ready and not node.network_unavailable and is_healthy(node, self._snapshot.rules)
        )

    def _start_timer(self, name: str) -> asyncio.TimerHandle:
        def expire() -> None:
            self._snapshot.put_node(self._held.pop(name).actual)

        return asyncio.get_running_loop().call_later(self._seconds, expire)

    def _stop_timer(self, name: str) -> None:
        if held := self._held.pop(name, None):
            held.timer.cancel()
