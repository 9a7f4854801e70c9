"""The leader's half of the guard: it takes leaving nodes out of load balancers, and puts them back.

It decides for one node at a time, and counts a label from the moment that it sends the write. So
drains that race cannot take a Service's last node between them.
"""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field

from webhook._engine.drains import Assessment, Outlook
from webhook._engine.nodes import Bits
from webhook._engine.snapshot import Observer
from webhook._features.guard.drain_state import Departures
from webhook._kube.client import MERGE_PATCH
from webhook._kube.errors import ApiError, ConflictError, KubeError, NotFoundError
from webhook._kube.timing import Backoff, Breather
from webhook._model import names
from webhook._model.objects import Node, is_pending
from webhook._model.resources import NODES
from webhook._rules import leaving
from webhook._rules.reasons import taints_among
from webhook._runtime.context import Context
from webhook._runtime.recorder import EventReason
from webhook._runtime.workers import QUEUE_DEPTH, Readings
from webhook._runtime.writer import (
    Attempt,
    Failures,
    NotLeaderError,
    PostponedError,
    current_attempt,
)

log = logging.getLogger(__name__)

# While a node is leaving, nodes settle and holds run out with no event to say so.
_TICK = 0.5
_ASSESSMENTS_A_SECOND = 20  # of nodes that are waiting, however many there are
# The autoscaler taints a batch of nodes within moments, and any resync of a cloud load balancer
# drops all that have its taint. So the first is not excluded before the rest can have been seen.
_AUTOSCALER_BATCH = 1.0


@dataclass
class _Progress:
    began: float
    # The version that our last write built on, while the watch has yet to show what came of it.
    written_on: str | None = None
    excluding: bool = False  # that write sets the label
    not_before: float = 0.0
    backoff: Backoff = field(default_factory=lambda: Backoff(1, 60))
    told: Outlook | None = None
    reassess_at: float = 0.0
    was_patient: bool = False  # this leader has seen it before --max-hold
    expired: bool = False


class Excluder(Observer):
    """With the guard off it gets no `departures`, and only removes what the guard has left."""

    name = "guard"

    def __init__(self, context: Context, departures: Departures | None) -> None:
        self._context, self._snapshot, self._departures = context, context.snapshot, departures
        self._nodes: dict[str, _Progress] = {}  # oldest first, which is the order of their turns
        self._woken = asyncio.Event()
        self._busy = True

    def readings(self) -> Readings:
        return {QUEUE_DEPTH: {self.name: self._busy or self._woken.is_set()}}

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not (new and new.uid == old.uid):
            self._nodes.pop(old.name, None)
        if new and self._concerns_us(new):
            progress = self._nodes.setdefault(new.name, _Progress(self._context.clock.monotonic()))
            progress.reassess_at = 0
        if self._nodes:
            self._woken.set()

    def failed(self, error: Exception) -> None:
        self._context.errors[self.name] += 1
        log.error("observing a change failed", exc_info=error, extra={"controller": self.name})

    async def run(self) -> None:
        nodes = self._snapshot.nodes.values()
        for node in sorted(nodes, key=lambda node: node.annotations.get(names.LEAVING_SINCE, "")):
            self.node_changed(None, node)
        breathe = Breather()
        with self._snapshot.observed_by(self):
            while True:
                self._busy = True
                self._woken.clear()
                await self._rescue()
                for name in list(self._nodes):
                    await self._advance(name)
                    await breathe()
                self._busy = False
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_TICK if self._nodes else None):
                        await self._woken.wait()

    def _concerns_us(self, node: Node) -> bool:
        tainted = self._departures and leaving.leaves_at_once(node, self._snapshot.rules)
        return bool(tainted) or leaving.bears_traces(node)

    def _is_unseen(self, name: str) -> bool:
        written_on = self._nodes[name].written_on
        return written_on is not None and is_pending(self._snapshot.nodes.get(name), written_on)

    def _is_ready_for(self, name: str) -> bool:
        """Whether a node can take its next step. An unanswered write is sent again in time."""
        progress = self._nodes.get(name)
        if progress is None or self._context.clock.monotonic() < progress.not_before:
            return False
        return bool(progress.not_before) or not self._is_unseen(name)

    async def _rescue(self) -> None:
        """Put one node back if a Service has lost all others. The next pass sees what that did."""
        if self._departures is None or not self._nodes:
            return
        found = self._departures.drains.rescuer()
        if found and self._is_ready_for(found[0]):
            node = self._snapshot.nodes[found[0]]
            if await self._write(node, label=None):
                note = f"Back in load balancers: Service {found[1]} has no other serving node"
                self._tell(node, EventReason.NODE_INCLUDED, note)

    async def _advance(self, name: str) -> None:
        if not self._is_ready_for(name):
            return
        node, rules = self._snapshot.nodes[name], self._snapshot.rules
        if not self._concerns_us(node):
            del self._nodes[name]
        elif self._departures is None or leaving.is_back(node, rules):
            await self._finish(node)
        elif leaving.is_leaving(node, rules) or leaving.leaves_at_once(node, rules):
            await self._exclude(node, self._departures)

    async def _finish(self, node: Node) -> None:
        labelled = leaving.has_drain_label(node)
        label = None if labelled else node.labels.get(names.EXCLUDE_LABEL)
        if await self._write(node, label=label, over=True) and labelled:
            why = "it is schedulable and healthy" if self._departures else "the guard is off"
            self._tell(node, EventReason.NODE_INCLUDED, f"Back in load balancers: {why}")

    async def _exclude(self, node: Node, departures: Departures) -> None:
        progress, label = self._nodes[node.name], node.labels.get(names.EXCLUDE_LABEL)
        unstoppable = leaving.is_unstoppable(node, self._context.clock.unix())
        patient = departures.patience(node) > 0
        progress.was_patient |= patient
        # A node that was excluded long before this leader came is just a drained one.
        if not (patient or progress.expired or unstoppable) and (progress.was_patient or not label):
            progress.expired, progress.reassess_at = True, 0
            if (found := self._assess(node, departures, patient=True)).outlook.waits:
                note = f"Its drain goes on after --max-hold, although {found.because}"
                self._tell(node, EventReason.HOLD_EXPIRED, note)

        now = self._context.clock.monotonic()
        if taints_among(node, [names.AUTOSCALER_TAINT]):
            progress.reassess_at = max(progress.reassess_at, progress.began + _AUTOSCALER_BATCH)
        if label is None and now >= progress.reassess_at:
            found = self._assess(node, departures, patient=patient and not unstoppable)
            if found.outlook.allows_exclusion:
                if await self._write(node, label=names.DRAIN_VALUE):
                    progress.told = None
                    although = f", although {found.because}" if found.because else ""
                    note = f"Taken out of load balancers for its drain{although}"
                    self._tell(node, EventReason.NODE_EXCLUDED, note)
                return
            progress.reassess_at = now + len(self._nodes) / _ASSESSMENTS_A_SECOND
            if found.outlook is not progress.told:
                progress.told, waits = found.outlook, found.outlook.waits
                reason = EventReason.EXCLUSION_WAITING if waits else EventReason.EXCLUSION_SKIPPED
                self._tell(node, reason, f"Stays in load balancers: {found.because}")
        if names.LEAVING_SINCE not in node.annotations:
            await self._write(node, label=label)

    def _assess(self, node: Node, departures: Departures, *, patient: bool) -> Assessment:
        index = self._snapshot.index
        excluding: Bits = sum(
            index.bit(name)
            for name, progress in self._nodes.items()
            if progress.excluding and name != node.name and self._is_unseen(name)
        )
        return departures.drains.assess(node, patient=patient, excluding=excluding)

    async def _write(self, node: Node, *, label: str | None, over: bool = False) -> bool:
        """Give a node this exclude label, and the annotation unless its drain is `over`."""
        progress, clock = self._nodes[node.name], self._context.clock
        since = None if over else node.annotations.get(names.LEAVING_SINCE, clock.timestamp())
        metadata = {
            "resourceVersion": node.version,  # so that we never touch a label that we have not seen
            "labels": {names.EXCLUDE_LABEL: label},
            "annotations": {names.LEAVING_SINCE: since},
        }
        current_attempt.set(Attempt(node.uid, Failures(), lambda: None))
        progress.written_on, progress.not_before = node.version, 0.0
        progress.excluding = label == names.DRAIN_VALUE
        try:
            if await self._context.writer.send(
                self.name,
                "PATCH",
                NODES.path(name=node.name),
                {"metadata": metadata},
                MERGE_PATCH,
                urgent=True,
            ):
                progress.backoff.reset()
                if over:
                    progress.told, progress.expired, progress.was_patient = None, False, False
                return True
            progress.excluding = False  # a dry run
        except PostponedError as postponed:
            progress.written_on, progress.excluding = None, False
            if reverter := postponed.reverter:
                note = reverter.describe(self.name)
                self._context.recorder.record(node, EventReason.WRITE_UNDONE, note)
            return False
        except (ConflictError, NotFoundError):
            return False  # the watch is about to show why
        except (KubeError, NotLeaderError) as error:
            # Unless it was refused outright, the write may have been stored all the same.
            progress.excluding &= not isinstance(error, ApiError) or error.overload
            log.warning("write failed; retrying", extra={"node": node.name, "error": error})
        progress.not_before = clock.monotonic() + progress.backoff.delay()
        return False

    def _tell(self, node: Node, reason: EventReason, note: str) -> None:
        log.info("guarding a drain", extra={"node": node.name, "reason": reason, "note": note})
        self._context.recorder.record(node, reason, note)
