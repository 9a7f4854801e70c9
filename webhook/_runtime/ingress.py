"""Clears the ingress status of a Service that is no longer a LoadBalancer."""

import logging
from collections.abc import Collection

from webhook._engine.sets import View
from webhook._engine.snapshot import Snapshot
from webhook._kube.client import MERGE_PATCH
from webhook._model.objects import Key
from webhook._model.resources import SERVICES
from webhook._rules.findings import address_list
from webhook._rules.policy import has_stale_ingress, released_addresses
from webhook._runtime.controller import Controller
from webhook._runtime.recorder import EventReason, Recorder
from webhook._runtime.writer import Writer

log = logging.getLogger(__name__)


class IngressController(Controller[Key]):
    name = "ingress"

    def __init__(self, snapshot: Snapshot, writer: Writer, recorder: Recorder) -> None:
        super().__init__(snapshot)
        self._writer, self._recorder = writer, recorder

    def everything(self) -> Collection[Key]:
        return [key for key, view in self.snapshot.services.items() if _is_stale(view)]

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        if new is None:
            return
        # A recent API server clears the ingress in the same write, so this is our only sight of it.
        same = old is not None and old.service.uid == new.service.uid
        if old and same and (addresses := released_addresses(old.service, new.service, new.policy)):
            note = f"Now of type {new.service.type}; gave up {address_list(addresses)}"
            self._recorder.record(new.service, EventReason.LOAD_BALANCER_RELEASED, note)
        if _is_stale(new):
            self.wake([key])

    async def reconcile(self, key: Key) -> None:
        view = self.snapshot.services.get(key)
        if view is None or not _is_stale(view):
            return
        service = view.service
        patch = {
            # It may have become a LoadBalancer again, with a new ingress that must stay.
            "metadata": {"resourceVersion": service.version},
            "status": {"loadBalancer": {"ingress": None}},
        }
        path = f"{SERVICES.path(*key)}/status"
        if await self._writer.send(self.name, "PATCH", path, patch, MERGE_PATCH):
            addresses = address_list(service.ingress_addresses) or "the ingress"
            log.info("cleared stale ingress", extra={"service": key, "ingress": addresses})
            note = f"Removed {addresses} from the status of a {service.type} Service"
            self._recorder.record(service, EventReason.STALE_INGRESS_CLEARED, note)


def _is_stale(view: View) -> bool:
    return has_stale_ingress(view.service, view.policy)
