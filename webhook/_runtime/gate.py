"""Takes the join gate's label off a node once it is healthy, or once the gate is turned off."""

import logging
from collections.abc import Collection
from http import HTTPStatus

from webhook._engine.snapshot import Snapshot
from webhook._kube.client import JSON_PATCH
from webhook._kube.errors import ApiError
from webhook._kube.patches import release_from_gate
from webhook._model.objects import Node
from webhook._model.resources import NODES
from webhook._rules.reasons import is_healthy
from webhook._runtime.controller import Controller
from webhook._runtime.writer import Writer

log = logging.getLogger(__name__)


class GateController(Controller[str]):
    name = "gate"

    def __init__(self, snapshot: Snapshot, writer: Writer, *, enabled: bool) -> None:
        super().__init__(snapshot)
        self._writer, self._enabled = writer, enabled

    def everything(self) -> Collection[str]:
        return [name for name, node in self.snapshot.nodes.items() if node.gated]

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.gated:
            self.wake([new.name])

    async def reconcile(self, key: str) -> None:
        node = self.snapshot.nodes.get(key)
        if not (node and node.gated) or (
            self._enabled and not is_healthy(node, self.snapshot.rules)
        ):
            return
        path, patch = NODES.path(name=key), release_from_gate(node.uid)
        try:
            if await self._writer.send(self.name, "PATCH", path, patch, JSON_PATCH):
                log.info("released a node from the join gate", extra={"node": key})
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            # Most likely a failed precondition, and the watch is about to show why.
            self.queue.add_after(key, 10)
