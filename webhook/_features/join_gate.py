"""The join gate keeps a new node out of load balancers until it is first healthy."""

import logging
from collections.abc import Collection, Iterable, Mapping

from webhook._admission.review import ADMIT, Decision, Review
from webhook._admission.reviewer import Handler, Hook, Phase
from webhook._features.declaration import Feature
from webhook._kube.access import Need
from webhook._model import names
from webhook._model.objects import Node, Owner
from webhook._model.resources import NODES
from webhook._model.times import parse_time
from webhook._model.wire import NODE
from webhook._rules.reasons import UNHEALTHY, is_healthy
from webhook._runtime.cleanup import Cleaner
from webhook._runtime.controller import Controller
from webhook._runtime.exclude_label import admission_patch, write_owner
from webhook._runtime.settings import Settings
from webhook._runtime.workers import Metric, Readings, Worker

log = logging.getLogger(__name__)

_HELD = Metric("gate_held_seconds", "node", "The age of a node that the join gate holds.")


class JoinGate(Feature):
    metrics = (_HELD,)

    @staticmethod
    def rights(settings: Settings) -> Iterable[Need]:
        return [Need("patch", NODES, optional=not settings.gate_joining_nodes)]

    def handlers(self) -> Mapping[Hook, Handler]:
        return {Hook(Phase.MUTATE, "nodes", ("CREATE",)): self._hold}

    def controllers(self) -> Iterable[Worker]:
        return [_GateController(self.context)]

    def readings(self) -> Readings:
        now = self.context.clock.unix()
        gated = (node for node in self.context.snapshot.nodes.values() if node.gated)
        return {_HELD: {node.name: now - (parse_time(node.created) or now) for node in gated}}

    @staticmethod
    async def clean_up(cleaner: Cleaner) -> None:
        await cleaner.release_nodes(Owner.GATE)

    async def _hold(self, review: Review) -> Decision:
        """Label an unhealthy node in its CREATE, so that no cloud controller sees it without."""
        settings = self.context.settings
        if not settings.gate_joining_nodes:
            return ADMIT
        node = NODE.read(review.request.object)
        if names.EXCLUDE_LABEL in node.labels or is_healthy(node, settings.rules):
            return ADMIT
        return Decision(patch=admission_patch(node, Owner.GATE))


class _GateController(Controller[str]):
    """Takes the label off a node once it is healthy, or once the gate is turned off."""

    name = "gate"

    def everything(self) -> Collection[str]:
        return [name for name, node in self.snapshot.nodes.items() if node.gated]

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.gated:
            self.wake([new.name])

    async def reconcile(self, key: str) -> None:
        node = self.snapshot.nodes.get(key)
        if not (node and node.gated) or (
            self.context.settings.gate_joining_nodes
            and not UNHEALTHY.isdisjoint(self.snapshot.node_reasons(node))
        ):
            return
        if await write_owner(self.writer, self.name, node, None):
            log.info("released a node from the join gate", extra={"node": key})
