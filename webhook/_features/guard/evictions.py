"""`--guard-drains`: holds a leaving node's evictions until traffic has moved off it.

Every drain tool retries an eviction that gets a 429, so this is the one place where all of them can
be made to wait. The exclude label itself is the leader's to set: see `excluder`.
"""

import asyncio
import contextlib
import logging

from msgspec import field

from webhook._admission.review import ADMIT, Decision, Exemptions, Review
from webhook._engine.judgement import Change, Judgement
from webhook._features.guard.drain_state import Departures, Ruling
from webhook._kube.client import MERGE_PATCH
from webhook._kube.errors import KubeError, NotFoundError
from webhook._model import names
from webhook._model.decoding import decoder
from webhook._model.objects import Key, Node
from webhook._model.resources import NODES, PODS
from webhook._model.wire import NODE, Shape, WireObject
from webhook._rules import leaving, messages
from webhook._rules.overrides import suggested_override
from webhook._rules.text import one_line
from webhook._runtime.context import Context

log = logging.getLogger(__name__)

# The API server waits 2 s for us and then admits, so the answer has to be on its way by this.
_DEADLINE = 1.6
# When no load balancer needs time, waiting this long for the label spares the client a retry.
_LABEL_WAIT = 0.8
# Drain tools retry every 5 to 10 s. After a longer silence the Pod may be another of that name.
_REMEMBERED_FOR = 30.0


class _DeleteOptions(Shape):
    dry_run: list[str] | None = None


class _Eviction(Shape):
    delete_options: _DeleteOptions | None = None


class _PodSpec(Shape):
    node_name: str = ""


class _PodStatus(Shape):
    phase: str = ""


class _Pod(WireObject):
    spec: _PodSpec = field(default_factory=_PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)


_decode_eviction, _decode_pod = decoder(_Eviction), decoder(_Pod)


class Guard:
    def __init__(self, context: Context, departures: Departures) -> None:
        self._context, self._snapshot, self._departures = context, context.snapshot, departures
        self._exemptions = Exemptions(context.settings.exempt_user, context.settings.exempt_group)
        # A review never names the Pod's node. These are the nodes of the Pods that were held, in
        # two generations, so that those which are no longer retried are forgotten.
        self._held: dict[Key, str] = {}
        self._held_before: dict[Key, str] = {}
        self._generation_ends = 0.0
        self._reading: dict[str, asyncio.Task[Node]] = {}

    async def review(self, review: Review) -> Decision:
        request, context = review.request, self._context
        if not context.caches.current:
            return Decision(
                warnings=["nodeward cannot guard this eviction: its view is out of date"]
            )
        # `kubectl drain --dry-run=server` says so only in the Eviction itself.
        options = _decode_eviction(request.object).delete_options
        dry_run = bool(context.settings.dry_run or request.dry_run or (options and options.dry_run))
        may_hold = not (dry_run or self._exemptions.list_user(request.user_info))
        pod = Key(request.namespace, request.name)
        if may_hold and (held := self._hold_from_memory(pod, self._node_of_held(pod))):
            return held
        try:
            async with asyncio.timeout(_DEADLINE):
                return await self._look_afresh(pod, dry_run=dry_run, may_hold=may_hold)
        except NotFoundError:
            return ADMIT
        except (KubeError, TimeoutError) as error:
            cause = str(error) or "the API server did not answer in time"
            context.errors["guard"] += 1
            log.warning("admitting an eviction unguarded", extra={"pod": pod, "error": cause})
            return Decision(warnings=[f"nodeward admits this eviction unguarded: {cause}"])

    async def _look_afresh(self, pod: Key, *, dry_run: bool, may_hold: bool) -> Decision:
        """The first eviction follows the cordon by milliseconds, and may beat our watch."""
        started = asyncio.get_running_loop().time()
        stored = _decode_pod((await self._context.client.request("GET", PODS.path(*pod))).body)
        name = stored.spec.node_name
        if (
            not name
            or stored.metadata.deletion_timestamp
            or stored.status.phase in ("Succeeded", "Failed")
        ):
            return ADMIT
        if may_hold and (held := self._hold_from_memory(pod, name)):
            return held
        departures = self._departures
        if dry_run:
            node = await self._read(name)
            # In a client's dry run the cordon was a dry run too, so the node does not show it.
            drained = (
                leaving.may_leave(node, self._snapshot.rules) or not self._context.settings.dry_run
            )
            guarded = drained and departures.can_wait(node)
        else:
            node = await self._read_and_record(name)
            guarded = departures.holds(node)
        ruling = departures.rule(node, pod) if guarded else Ruling()
        if ruling.only_for_label and may_hold:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(started + _LABEL_WAIT):
                    await departures.label_seen(name)
                node = self._snapshot.nodes[name]
                ruling = departures.rule(node, pod)
        if ruling.hold and may_hold:
            return self._hold(pod, node, ruling)

        subject = messages.node_phrase(name)
        warnings = self._last_endpoint_warnings(pod, node)
        if ruling.warning:
            warnings.append(f"draining {subject}: {ruling.warning}")
        if ruling.hold and dry_run:
            warnings.append(
                f"nodeward would hold evictions if {subject} were drained: {ruling.hold}"
            )
        return Decision(warnings=warnings)

    def _hold_from_memory(self, pod: Key, name: str | None) -> Decision | None:
        """A hold may rest on the cache, since the client will ask again. An admission may not."""
        node = self._snapshot.nodes.get(name or "")
        if node is None or not self._departures.holds(node):
            return None
        ruling = self._departures.rule(node, pod, from_memory=True)
        return self._hold(pod, node, ruling) if ruling.hold else None

    def _hold(self, pod: Key, node: Node, ruling: Ruling) -> Decision:
        self._held[pod] = node.name
        subject = messages.node_phrase(node.name)
        override = suggested_override(node.name, self._context.clock.unix())
        message = f"{subject} keeps its Pods for now: {ruling.hold}. To go ahead anyway: {override}"
        warnings = [f"draining {subject}: {ruling.warning}"] if ruling.warning else []
        return Decision(denial=one_line(message, 1024), retry=True, warnings=warnings)

    def _node_of_held(self, pod: Key) -> str | None:
        now = self._context.clock.monotonic()
        if now > self._generation_ends:
            recent = now < self._generation_ends + _REMEMBERED_FOR
            self._held, self._held_before = {}, self._held if recent else {}
            self._generation_ends = now + _REMEMBERED_FOR
        return self._held.get(pod) or self._held_before.get(pod)

    async def _read(self, name: str) -> Node:
        return NODE.read((await self._context.client.request("GET", NODES.path(name=name))).body)

    async def _read_and_record(self, name: str) -> Node:
        """A drain evicts all of a node's Pods at once. Their reviews share a read and a write."""
        if shared := self._reading.get(name):
            node = await asyncio.shield(shared)
            if leaving.is_leaving(node, self._snapshot.rules):
                return node
            # That read began before this review did, and so perhaps before the cordon.
        task = self._reading[name] = asyncio.create_task(self._start_leaving(name))
        task.add_done_callback(lambda done: self._forget(name, done))
        return await asyncio.shield(task)

    def _forget(self, name: str, task: asyncio.Task[Node]) -> None:
        if self._reading.get(name) is task:
            del self._reading[name]
        if not task.cancelled():
            task.exception()  # its reviews may all have run out of time, and have reported that

    async def _start_leaving(self, name: str) -> Node:
        node = await self._read(name)
        if names.LEAVING_SINCE in node.annotations or not leaving.may_leave(
            node, self._snapshot.rules
        ):
            return node
        since = {names.LEAVING_SINCE: self._context.clock.timestamp()}
        patch = {"metadata": {"uid": node.uid, "annotations": since}}
        reply = await self._context.writer.send(
            "guard",
            "PATCH",
            NODES.path(name=name),
            patch,
            MERGE_PATCH,
            urgent=True,
            leader_only=False,
        )
        log.info("a node has started leaving", extra={"node": name})
        return NODE.read(reply.body) if reply else node

    def _last_endpoint_warnings(self, pod: Key, node: Node) -> list[str]:
        unchanged = {node.name: node}
        effects = Judgement(self._snapshot, Change(unchanged, unchanged, evicted=pod)).effects
        return [
            f"Service {key} would have no serving nodes:"
            f" Pod {pod.name} is its last working endpoint"
            for key, effect in messages.by_name(effects)
            if effect.before.serving and not effect.after.serving
        ]
