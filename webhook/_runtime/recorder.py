"""Sends Events. They are best effort, and never hold up the feature that records them."""

import asyncio
import contextlib
import hashlib
import logging
import secrets
from enum import StrEnum

from webhook._kube.clock import Clock
from webhook._kube.errors import ConflictError, KubeError
from webhook._model import names
from webhook._model.objects import Node, Service
from webhook._model.resources import EVENTS, Json
from webhook._rules.text import one_line
from webhook._runtime.workers import QUEUE_DEPTH, Readings
from webhook._runtime.writer import Writer

log = logging.getLogger(__name__)

_MAX_NOTE_BYTES = 1024
_BACKLOG = 10_000  # enough for every covered Service of a large cluster to empty and recover
_ATTEMPTS = 4


class EventReason(StrEnum):
    NO_SERVING_NODES = "NoServingNodes"
    SERVING_NODES_RESTORED = "ServingNodesRestored"
    NO_ELIGIBLE_NODES = "NoEligibleNodes"
    BELOW_MINIMUM = "BelowMinimum"
    ELIGIBLE_NODES_RESTORED = "EligibleNodesRestored"
    LOAD_BALANCER_RELEASED = "LoadBalancerReleased"
    STALE_INGRESS_CLEARED = "StaleIngressCleared"
    INVALID_CONFIGURATION = "InvalidConfiguration"
    NODE_ELIGIBLE = "NodeEligible"
    NODE_NOT_ELIGIBLE = "NodeNotEligible"
    DISRUPTION_DENIED = "DisruptionDenied"
    DISRUPTION_OVERRIDDEN = "DisruptionOverridden"
    NODE_EXCLUDED = "NodeExcluded"
    NODE_INCLUDED = "NodeIncluded"
    EXCLUSION_WAITING = "ExclusionWaiting"
    EXCLUSION_SKIPPED = "ExclusionSkipped"
    HOLD_EXPIRED = "HoldExpired"


_WARNINGS = {
    EventReason.NO_SERVING_NODES,
    EventReason.NO_ELIGIBLE_NODES,
    EventReason.BELOW_MINIMUM,
    EventReason.INVALID_CONFIGURATION,
    EventReason.DISRUPTION_DENIED,
    EventReason.DISRUPTION_OVERRIDDEN,
    EventReason.EXCLUSION_SKIPPED,
    EventReason.HOLD_EXPIRED,
}


class Recorder:
    name = "events"

    def __init__(self, writer: Writer, clock: Clock, instance: str) -> None:
        self._waiting = 0  # queued or being sent
        self._backlog: asyncio.Queue[Json] = asyncio.Queue(_BACKLOG)
        self._writer, self._clock, self._instance = writer, clock, instance

    def record(self, subject: Service | Node, reason: EventReason, note: str) -> None:
        try:
            self._backlog.put_nowait(self._event(subject, reason, note))
            self._waiting += 1
        except asyncio.QueueFull:
            self._writer.writes[self.name, "dropped"] += 1

    async def record_when_spare(self, subject: Node, reason: EventReason, note: str) -> None:
        await self._send(self._event(subject, reason, note), spare=True)

    def readings(self) -> Readings:
        return {QUEUE_DEPTH: {self.name: self._waiting}}

    async def run(self) -> None:
        while True:
            await self._send(await self._backlog.get(), spare=False)
            self._waiting -= 1
            await asyncio.sleep(0)

    async def _send(self, event: Json, *, spare: bool) -> None:
        path = EVENTS.path(event["metadata"]["namespace"])
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                with contextlib.suppress(ConflictError):
                    await self._writer.send(
                        self.name, "POST", path, event, spare=spare, leader_only=False
                    )
                return
            except KubeError as error:
                if not (error.overload and attempts_left):
                    log.warning("cannot record an Event", extra={"error": error})
                    return

    def _event(self, subject: Service | Node, reason: EventReason, note: str) -> Json:
        key = subject.key
        if reason is EventReason.INVALID_CONFIGURATION:
            # Named for its content, so that a new leader does not say it again.
            suffix = hashlib.sha256(f"{subject.uid} {note}".encode()).hexdigest()[:16]
        else:
            suffix = secrets.token_hex(8)
        name = f"{key.name[:230].rstrip('.-')}.{suffix}"
        return EVENTS.new(
            {"name": name, "namespace": key.namespace or "default"},
            regarding={
                "apiVersion": "v1",
                "kind": type(subject).__name__,
                "namespace": key.namespace,
                "name": key.name,
                "uid": subject.uid,
            },
            type="Warning" if reason in _WARNINGS else "Normal",
            reason=reason.value,
            note=one_line(note, _MAX_NOTE_BYTES),
            action="Reconcile",
            eventTime=self._clock.micro_time(),
            reportingController=names.NAME,
            reportingInstance=self._instance[:128],
        )
