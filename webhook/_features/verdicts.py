"""Keeps one NodeEligibility per Node.

One object each, because a list of nodes in one object would outgrow etcd's size limit and make
writers collide.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct, field

from webhook._features.declaration import Feature
from webhook._kube.access import Need
from webhook._kube.client import MERGE_PATCH
from webhook._model.objects import Key, Node
from webhook._model.resources import CRDS, NODE_ELIGIBILITIES, Json
from webhook._model.wire import Codec, Shape, WireObject
from webhook._rules.reasons import describe
from webhook._runtime.cleanup import Cleaner
from webhook._runtime.context import Context
from webhook._runtime.controller import Controller
from webhook._runtime.owned import delete_options, owned_metadata
from webhook._runtime.recorder import EventReason
from webhook._runtime.settings import Settings
from webhook._runtime.workers import WatchWorker, Worker

_CONDITION = "Eligible"


class _Condition(Shape):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: str = ""


class _Status(Shape):
    eligible: bool | None = None
    reasons: tuple[str, ...] = ()
    conditions: tuple[_Condition, ...] = ()


class _Wire(WireObject):
    status: _Status = field(default_factory=_Status)


class _Stored(Struct, frozen=True, gc=False):
    name: str
    version: str
    owners: tuple[str, ...]
    status: _Status


def _to_stored(wire: _Wire) -> _Stored:
    metadata = wire.metadata
    owners = tuple(owner.uid for owner in metadata.owner_references or ())
    return _Stored(metadata.name, metadata.resource_version, owners, wire.status)


class Verdicts(Feature):
    @staticmethod
    def rights(settings: Settings) -> Iterable[Need]:
        if not settings.no_node_verdicts:
            yield Need("list watch create patch delete", NODE_ELIGIBILITIES)

    def controllers(self) -> Iterable[Worker]:
        if not self.context.settings.no_node_verdicts:
            yield (controller := _VerdictController(self.context))
            yield WatchWorker(controller.watch)

    @staticmethod
    async def clean_up(cleaner: Cleaner) -> None:
        await cleaner.delete(
            CRDS, Key("", f"{NODE_ELIGIBILITIES.plural}.{NODE_ELIGIBILITIES.group}")
        )


class _VerdictController(Controller[str]):
    """Its writes use only what the rate limit has to spare, so they never hold up a hash."""

    name = "verdicts"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stored: dict[str, _Stored] = {}
        self.watch = context.watch(
            NODE_ELIGIBILITIES, Codec(_Wire, _to_stored), self._put, self._delete
        )

    def everything(self) -> Collection[str]:
        return self.snapshot.nodes.keys()

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        self.wake({node.name for node in (old, new) if node})

    def _put(self, stored: _Stored) -> None:
        self._stored[stored.name] = stored
        self.queue.add([stored.name])

    def _delete(self, key: Key) -> None:
        del self._stored[key.name]
        self.queue.add([key.name])

    async def reconcile(self, key: str) -> None:
        await self.watch.filled.wait()
        node, stored = self.snapshot.nodes.get(key), self._stored.get(key)
        path = NODE_ELIGIBILITIES.path(name=key)
        if node is None:
            if stored and stored.owners:  # the garbage collector would too, but later
                options = delete_options(stored.version)
                await self.writer.send(self.name, "DELETE", path, options, spare=True)
            return

        same_node = stored is not None and stored.owners == (node.uid,)
        previous = stored.status if stored and same_node else _Status()
        status = self._status(node, previous)
        metadata = owned_metadata(node)
        if stored is None:
            body = NODE_ELIGIBILITIES.new({"name": key, **metadata}, status=status)
            await self.writer.send(self.name, "POST", NODE_ELIGIBILITIES.path(), body, spare=True)
        elif not _agrees(previous, status):
            patch = {"metadata": {"resourceVersion": stored.version, **metadata}, "status": status}
            sent = await self.writer.send(self.name, "PATCH", path, patch, MERGE_PATCH, spare=True)
            if sent and same_node and list(previous.reasons) != status["reasons"]:
                reason = (
                    EventReason.NODE_ELIGIBLE
                    if status["eligible"]
                    else EventReason.NODE_NOT_ELIGIBLE
                )
                await self.recorder.record_when_spare(
                    node, reason, status["conditions"][0]["message"]
                )

    def _status(self, node: Node, previous: _Status) -> Json:
        rules = self.snapshot.rules
        reasons = self.snapshot.node_reasons(node)
        holds = str(not reasons)
        since = next((c.last_transition_time for c in previous.conditions if c.status == holds), "")
        phrases = [describe(reason, node, rules) for reason in reasons]
        condition = {
            "type": _CONDITION,
            "status": holds,
            "reason": reasons[0].value if reasons else _CONDITION,
            "message": f"The node {', and '.join(phrases) or 'can take traffic'}",
            "lastTransitionTime": since or self.context.clock.timestamp(),
        }
        return {
            "eligible": not reasons,
            "reasons": [r.value for r in reasons],
            "conditions": [condition],
        }


def _agrees(stored: _Status, status: Json) -> bool:
    return (
        stored.eligible == status["eligible"]
        and list(stored.reasons) == status["reasons"]
        and [(c.type, c.status, c.reason) for c in stored.conditions]
        == [(c["type"], c["status"], c["reason"]) for c in status["conditions"]]
    )
