"""Keeps the hash and the count on each Service."""

import logging
import time
from collections.abc import Collection

from webhook._engine.sets import View
from webhook._engine.snapshot import Snapshot
from webhook._kube.client import MERGE_PATCH
from webhook._model.objects import LOAD_BALANCER, Key
from webhook._model.resources import SERVICES
from webhook._runtime.controller import Controller
from webhook._runtime.writer import Writer

log = logging.getLogger(__name__)


class StampController(Controller[Key]):
    name = "hash"
    workers = 8

    def __init__(self, snapshot: Snapshot, writer: Writer, load_balancer_interval: float) -> None:
        super().__init__(snapshot)
        self._writer, self._interval = writer, load_balancer_interval
        self._next_write: dict[Key, float] = {}

    def everything(self) -> Collection[Key]:
        services = self.snapshot.services.items()
        return [key for key, view in services if view.policy.covered or any(view.service.stamp)]

    def sets_changed(self, services: Collection[Key]) -> None:
        self.wake(services)

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        if new is None or (old and old.service.uid != new.service.uid):
            self._next_write.pop(key, None)
        if new:
            # The echo of our own write must not jump the queue, or a burst of node changes would
            # rewrite the same few Services over and over.
            redefined = old is None or not old.policy.defines_same_set(new.policy)
            self.queue.add([key], express=redefined)

    async def reconcile(self, key: Key) -> None:
        view = self.snapshot.services.get(key)
        if view is None or (stamp := view.stamp) == view.service.stamp:
            return
        # Every write makes a cloud controller resync the whole load balancer.
        paced = view.service.type == LOAD_BALANCER
        if paced and (wait := self._next_write.get(key, 0) - time.monotonic()) > 0:
            self.queue.add_after(key, wait)
            return
        # The precondition stops a write from a leader that was frozen, or from a cache that lags.
        metadata = {"resourceVersion": view.service.version, "annotations": stamp.annotations()}
        path = SERVICES.path(*key)
        if await self._writer.send(self.name, "PATCH", path, {"metadata": metadata}, MERGE_PATCH):
            log.debug("wrote the hash", extra={"service": key, "hash": stamp.hash})
        if paced and key in self.snapshot.services:
            self._next_write[key] = time.monotonic() + self._interval
