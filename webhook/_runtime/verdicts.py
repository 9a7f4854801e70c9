"""Keeps one NodeEligibility per Node.

One object each, because a list of nodes in one object would outgrow etcd's size limit and make
writers collide.
"""

from collections.abc import Collection
from datetime import UTC, datetime

from msgspec import Struct, field

from webhook._engine.snapshot import Snapshot
from webhook._kube.client import MERGE_PATCH
from webhook._model.objects import Key, Node
from webhook._model.resources import NODE_ELIGIBILITIES, Json
from webhook._model.wire import Codec, Shape, WireObject
from webhook._rules.reasons import describe, node_reasons
from webhook._runtime.controller import Controller
from webhook._runtime.owned import WatchFactory, delete_options, owned_metadata
from webhook._runtime.recorder import EventReason, Recorder
from webhook._runtime.writer import Writer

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


class VerdictController(Controller[str]):
    """Its writes use only what the rate limit has to spare, so they never hold up a hash."""

    name = "verdicts"

    def __init__(
        self, snapshot: Snapshot, writer: Writer, recorder: Recorder, watch: WatchFactory
    ) -> None:
        super().__init__(snapshot)
        self._writer, self._recorder = writer, recorder
        self._stored: dict[str, _Stored] = {}
        self.watch = watch(NODE_ELIGIBILITIES, Codec(_Wire, _to_stored), self._put, self._delete)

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
                await self._writer.send(self.name, "DELETE", path, options, spare=True)
            return

        same_node = stored is not None and stored.owners == (node.uid,)
        previous = stored.status if stored and same_node else _Status()
        status = self._status(node, previous)
        metadata = owned_metadata(node)
        if stored is None:
            body = NODE_ELIGIBILITIES.new({"name": key, **metadata}, status=status)
            await self._writer.send(self.name, "POST", NODE_ELIGIBILITIES.path(), body, spare=True)
        elif not _agrees(previous, status):
            patch = {"metadata": {"resourceVersion": stored.version, **metadata}, "status": status}
            sent = await self._writer.send(self.name, "PATCH", path, patch, MERGE_PATCH, spare=True)
            if sent and same_node and list(previous.reasons) != status["reasons"]:
                reason = (
                    EventReason.NODE_ELIGIBLE
                    if status["eligible"]
                    else EventReason.NODE_NOT_ELIGIBLE
                )
                await self._recorder.record_when_spare(
                    node, reason, status["conditions"][0]["message"]
                )

    def _status(self, node: Node, previous: _Status) -> Json:
        rules = self.snapshot.rules
        reasons = node_reasons(node, rules)
        holds = str(not reasons)
        since = next((c.last_transition_time for c in previous.conditions if c.status == holds), "")
        phrases = [describe(reason, node, rules) for reason in reasons]
        condition = {
            "type": _CONDITION,
            "status": holds,
            "reason": reasons[0].value if reasons else _CONDITION,
            "message": f"The node {', and '.join(phrases) or 'can take traffic'}",
            "lastTransitionTime": since or datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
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
