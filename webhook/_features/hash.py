"""Keeps the hash and the count, together called the stamp, on each covered Service."""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import field

from webhook._admission.review import Decision, Request, Review
from webhook._admission.reviewer import SERVICE_MUTATION, Handler, Hook
from webhook._engine.plans import hashes_the_same
from webhook._engine.sets import View
from webhook._features.declaration import Feature
from webhook._kube.access import Need
from webhook._kube.client import MERGE_PATCH
from webhook._kube.patches import set_metadata
from webhook._model import names
from webhook._model.decoding import decoder
from webhook._model.objects import LOAD_BALANCER, Key, Stamp
from webhook._model.resources import SERVICES, Json
from webhook._model.wire import Shape
from webhook._runtime.cleanup import Cleaner
from webhook._runtime.context import Context
from webhook._runtime.controller import Controller
from webhook._runtime.settings import Settings
from webhook._runtime.workers import Worker

log = logging.getLogger(__name__)


class Hash(Feature):
    @staticmethod
    def rights(settings: Settings) -> Iterable[Need]:
        return [Need("patch", SERVICES)]

    def handlers(self) -> Mapping[Hook, Handler]:
        return {SERVICE_MUTATION: self._stamp}

    def controllers(self) -> Iterable[Worker]:
        return [_HashController(self.context)]

    @staticmethod
    async def clean_up(cleaner: Cleaner) -> None:
        await cleaner.remove_annotations(SERVICES, Stamp().annotations())

    async def _stamp(self, review: Review) -> Decision:
        snapshot, (old, new) = self.context.snapshot, review.services
        view = snapshot.evaluate(new)
        if not view.covered or not new.room_for_stamp:
            stamp = Stamp()
        elif self.context.caches.current and not (
            old and hashes_the_same(view.plan, snapshot.plan(old))
        ):
            stamp = view.stamp
        else:
            # Keeping what is stored leaves `kubectl diff` empty, and gives an operator that strips
            # our annotations nothing to loop over. Bringing it up to date is the controller's job.
            stamp = new.stamp
        sent = review.service_as_sent.metadata.annotations
        patch = set_metadata("annotations", sent, stamp.annotations())
        if patch and old and any(stamp) and stamp == old.stamp:
            patch += _restore_ownership(review.request)
        return Decision(patch=patch)


class _Ownership(Shape):
    managed_fields: list[Json] = field(default_factory=list)


class _Owned(Shape):
    metadata: _Ownership


_decode_owned = decoder(_Owned)


def _restore_ownership(request: Request) -> list[Json]:
    """Dropping our annotations has dropped our managedFields entry, which alone makes a write."""
    old, new = (
        _decode_owned(raw).metadata.managed_fields for raw in (request.old_object, request.object)
    )
    if new != old and new == [entry for entry in old if entry.get("manager") != names.NAME]:
        return [{"op": "add", "path": "/metadata/managedFields", "value": old}]
    return []


class _FirstWrite(NamedTuple):
    stamp: Stamp  # what was due when leadership began. Anything else is a real change
    not_before: float


class _HashController(Controller[Key]):
    name = "hash"
    workers = 8

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._next_write: dict[Key, float] = {}
        self._first_writes: dict[Key, _FirstWrite] = {}

    async def prepare(self) -> None:
        """Spread out the first writes to LoadBalancers that were there before nodeward.

        Nothing has changed for them, yet a cloud controller resyncs each, one at a time. Written
        all at once, they would keep it from real work for many minutes.
        """
        if interval := self.context.settings.load_balancer_interval:
            due = self.context.clock.monotonic()
            for key, view in self.snapshot.services.items():
                service = view.service
                if service.type == LOAD_BALANCER and not any(service.stamp) and any(view.stamp):
                    self._first_writes[key] = _FirstWrite(view.stamp, due)
                    due += interval

    def everything(self) -> Collection[Key]:
        services = self.snapshot.services.items()
        return [key for key, view in services if view.covered or any(view.service.stamp)]

    def sets_changed(self, services: Collection[Key]) -> None:
        self.wake(services)

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        if new is None or (old and old.service.uid != new.service.uid):
            self._next_write.pop(key, None)
            self._first_writes.pop(key, None)
        if new:
            # The echo of our own write must not jump the queue, or a burst of node changes would
            # rewrite the same few Services over and over.
            redefined = old is None or not hashes_the_same(old.plan, new.plan)
            self.queue.add([key], express=redefined)

    async def reconcile(self, key: Key) -> None:
        view, now = self.snapshot.services.get(key), self.context.clock.monotonic
        if view is None or (stamp := view.stamp) == view.service.stamp:
            self._first_writes.pop(key, None)
            return
        # Every write makes a cloud controller resync the whole load balancer.
        paced = view.service.type == LOAD_BALANCER
        first = self._first_writes.get(key)
        due = first.not_before if first and first.stamp == stamp else self._next_write.get(key, 0)
        if paced and (wait := due - now()) > 0:
            self.queue.add_after(key, wait)
            return
        # The precondition stops a write from a leader that was frozen, or from a cache that lags.
        metadata = {"resourceVersion": view.service.version, "annotations": stamp.annotations()}
        path = SERVICES.path(*key)
        if await self.writer.send(self.name, "PATCH", path, {"metadata": metadata}, MERGE_PATCH):
            log.debug("wrote the hash", extra={"service": key, "hash": stamp.hash})
        self._first_writes.pop(key, None)
        if paced and key in self.snapshot.services:
            self._next_write[key] = now() + self.context.settings.load_balancer_interval
