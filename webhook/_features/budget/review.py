"""`--enforce`: a disruption budget for entry nodes that holds across replicas."""

import asyncio
import logging
from collections.abc import Sequence
from http import HTTPStatus

from webhook._admission.review import ADMIT, Decision, Exemptions, Review
from webhook._engine.judgement import can_matter
from webhook._features.budget.allocation import Allocation, Draw
from webhook._features.budget.audit import Trail
from webhook._features.budget.reservations import Ledger, Reading
from webhook._kube.errors import ApiError, KubeError, NotFoundError
from webhook._model.objects import Node
from webhook._model.resources import NODES
from webhook._model.wire import NODE
from webhook._runtime.context import Context

log = logging.getLogger(__name__)

# The API server waits 2 s for us and then admits, so the answer has to be on its way by this.
DEADLINE = 1.5
_MAX_REREADS = 32
_REREAD_TIMEOUT = DEADLINE / 3  # one of a round's three calls
_MIN_THROTTLE = 0.2  # after a 429 that names no time
_CONTENDED = (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
# What a proxy or load balancer says when it cannot reach the API server either.
_UNREACHABLE = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class Budget:
    def __init__(self, context: Context) -> None:
        settings = context.settings
        self._context, self._snapshot = context, context.snapshot
        self._ledger = Ledger(context.client, context.clock, settings.namespace)
        self._exemptions = Exemptions(settings.exempt_user, settings.exempt_group)
        self._trail = Trail(context.recorder, context.clock)
        # Reviews in one replica take turns, so that only replicas race for the swap. Whoever has
        # the turn decides for those in line too, or a burst would outlast the deadline.
        # A lock would let only one review out of the line in each pass of the event loop.
        self._turn_over: asyncio.Event | None = None
        self._line: list[Draw] = []
        # By these a review that runs out of time tells a busy API server from a silent one.
        self._reads = 0
        self._contests = 0  # swaps won or lost, and calls throttled

    async def review(self, review: Review) -> Decision:
        context, request, (old, new) = self._context, review.request, review.nodes
        # A replica whose view is stale enforces nothing, and the warnings say so.
        if not can_matter(self._snapshot, old, new) or not context.caches.current:
            return ADMIT
        dry_run = context.settings.dry_run or bool(request.dry_run)
        draw = Draw(old, new, dry_run, context.clock.unix())
        if not draw.touches_a_budget(self._snapshot):
            return ADMIT
        if self._exemptions.cover(request.user_info, new or old, draw.now):
            if not draw.dry_run:
                draw.find_breached(self._snapshot, self._ledger.recall().reservations)
            if draw.breached:
                self._trail.overridden(draw, request.user_info.username)
            self._remember(draw)
            return ADMIT
        decision = await self._decide_in_time(draw)
        if decision.denial:
            self._trail.denied(draw, request.user_info.username)
        return decision

    async def _decide_in_time(self, draw: Draw) -> Decision:
        reads, contests = self._reads, self._contests
        try:
            async with asyncio.timeout(DEADLINE):
                return await self._decide(draw)
        except TimeoutError:
            return draw.decision or self._overdue(
                draw, answered=self._reads > reads, contested=self._contests > contests
            )
        except KubeError as error:
            return self._admit_without("checking its budget", draw, error)

    async def _decide(self, draw: Draw) -> Decision:
        while draw.decision is None:
            try:
                await (self._settle([draw]) if draw.dry_run else self._wait_in_line(draw))
            except ApiError as error:
                if error.status not in _CONTENDED:
                    raise
                self._contests += 1
                if error.overload:
                    await asyncio.sleep(max(error.retry_after, _MIN_THROTTLE))
        return draw.decision

    async def _wait_in_line(self, draw: Draw) -> None:
        self._line.append(draw)
        try:
            while self._turn_over and draw.decision is None:
                await self._turn_over.wait()
            if draw.decision is None:
                await self._take_turn()
        finally:
            self._line.remove(draw)

    async def _take_turn(self) -> None:
        self._turn_over = over = asyncio.Event()
        try:
            await self._settle([each for each in self._line if each.decision is None])
        finally:
            self._turn_over = None
            over.set()

    async def _settle(self, draws: Sequence[Draw]) -> None:
        """Decide every draw with one swap, or raise and decide none."""
        refusal = None
        try:
            reading = await self._ledger.read()
        except ApiError as error:
            if not _may_last(error):
                raise
            reading, refusal = self._ledger.recall(), error
        self._reads += 1
        allocation = await self._allocate(draws, reading)
        nodes = [draw.old for draw in allocation.granted if not draw.dry_run]
        if nodes and not refusal:
            try:
                await self._ledger.reserve(reading, nodes)
                self._contests += 1
            except ApiError as error:
                if not _may_last(error):
                    raise
                refusal = error
        for draw, denial in allocation.denied.items():
            draw.decision = denial
        for draw in allocation.granted:
            draw.decision = self._admit_without("reserving it", draw, refusal) if refusal else ADMIT

    async def _allocate(self, draws: Sequence[Draw], reading: Reading) -> Allocation:
        allocation = Allocation(self._snapshot, draws, reading.reservations, {})
        if not (suspects := allocation.suspects(_MAX_REREADS)):
            return allocation
        # Our cache may have missed an uncordon, and a wrong denial stalls an upgrade. The second
        # look is safe: whatever is reserved after the ledger was read makes our swap fail.
        cached = {name: self._snapshot.nodes.get(name) for name in suspects}
        live = dict(
            zip(suspects, await asyncio.gather(*map(self._read_node, suspects)), strict=True)
        )
        if live == cached:
            return allocation
        return Allocation(self._snapshot, draws, reading.reservations, live)

    async def _read_node(self, name: str) -> Node | None:
        try:
            path = NODES.path(name=name)
            reply = await self._context.client.request("GET", path, timeout=_REREAD_TIMEOUT)
        except NotFoundError:
            return None
        except KubeError:  # the cache's word stands
            return self._snapshot.nodes.get(name)
        return NODE.read(reply.body)

    def _overdue(self, draw: Draw, *, answered: bool, contested: bool) -> Decision:
        cause = "the API server did not answer in time"
        if not (answered or contested):
            return self._admit_without("checking its budget", draw, cause)
        allocation = Allocation(self._snapshot, [draw], self._ledger.recall().reservations, {})
        if allocation.denied:
            return allocation.denied[draw]
        if contested:
            return Decision(denial="too many nodes are being disrupted at once: try again")
        return self._admit_without("reserving it", draw, cause)

    def _admit_without(self, step: str, draw: Draw, cause: object) -> Decision:
        self._remember(draw)
        self._context.errors["budget"] += 1
        log.warning("admitting with no reservation", extra={"node": draw.old.name, "error": cause})
        return Decision(notes=[f"nodeward admits this without {step}: {cause}"])

    def _remember(self, draw: Draw) -> None:
        if not draw.dry_run:
            self._ledger.remember(draw.old)


def _may_last(refusal: ApiError) -> bool:
    """Whether this refusal may persist, as one for a missing RBAC verb would.

    Such a refusal must neither stop every drain nor turn enforcement off, so the replica then
    judges alone.
    """
    return refusal.status not in (*_CONTENDED, *_UNREACHABLE)
