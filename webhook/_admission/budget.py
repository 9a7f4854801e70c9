"""`--enforce`: a disruption budget for entry nodes that holds across replicas."""

import asyncio
import logging
from collections.abc import Sequence
from http import HTTPStatus

from msgspec.structs import replace

from webhook._admission.claims import Claim, Judgement
from webhook._admission.exemptions import Exemptions
from webhook._admission.ledger import Ledger, Page
from webhook._admission.review import ADMIT, Decision, Request
from webhook._engine.snapshot import Snapshot
from webhook._kube.client import Client
from webhook._kube.errors import ApiError, KubeError, NotFoundError
from webhook._model.objects import Node
from webhook._model.resources import NODES
from webhook._model.wire import NODE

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
    def __init__(
        self,
        snapshot: Snapshot,
        client: Client,
        ledger: Ledger,
        exemptions: Exemptions,
        *,
        advisory: bool,
    ) -> None:
        self.advisory = advisory  # `--dry-run`: judge, but reserve nothing
        self.failures = 0  # changes admitted with no reservation, for want of the ledger
        self._snapshot, self._client = snapshot, client
        self._ledger, self._exemptions = ledger, exemptions
        # Reviews in one replica take turns, so that only replicas race for the swap. Whoever has
        # the turn decides for those in line too, or a burst would outlast the deadline.
        self._turn = asyncio.Lock()
        self._line: list[Claim] = []
        # By these a review that runs out of time tells a busy API server from a silent one.
        self._reads = 0
        self._contests = 0  # swaps won or lost, and calls throttled

    async def rule(self, request: Request, old: Node, new: Node | None) -> Decision:
        claim = Claim(old, new, dry_run=self.advisory or bool(request.dry_run))
        if not any(effect.lowers for effect in claim.effects(self._snapshot, {})):
            return ADMIT
        if self._exemptions.cover(request.user_info, new or old):
            self._remember(claim)
            return ADMIT
        reads, contests = self._reads, self._contests
        try:
            async with asyncio.timeout(DEADLINE):
                return await self._decide(claim)
        except TimeoutError:
            return claim.decision or self._overdue(
                claim, answered=self._reads > reads, contested=self._contests > contests
            )
        except KubeError as error:
            return self._admit_without("checking its budget", claim, error)

    async def _decide(self, claim: Claim) -> Decision:
        while claim.decision is None:
            try:
                await (self._settle([claim]) if claim.dry_run else self._wait_in_line(claim))
            except ApiError as error:
                if error.status not in _CONTENDED:
                    raise
                self._contests += 1
                if error.overload:
                    await asyncio.sleep(max(error.retry_after, _MIN_THROTTLE))
        return claim.decision

    async def _wait_in_line(self, claim: Claim) -> None:
        self._line.append(claim)
        try:
            async with self._turn:
                if claim.decision is None:
                    await self._settle([each for each in self._line if each.decision is None])
        finally:
            self._line.remove(claim)

    async def _settle(self, claims: Sequence[Claim]) -> None:
        """Decide every claim with one swap, or raise and decide none."""
        refusal = None
        try:
            page = await self._ledger.read()
        except ApiError as error:
            if not _may_last(error):
                raise
            page, refusal = self._ledger.recall(), error
        self._reads += 1
        judgement = await self._judge(claims, page)
        nodes = [claim.old for claim in judgement.granted if not claim.dry_run]
        if nodes and not refusal:
            try:
                await self._ledger.reserve(page, nodes)
                self._contests += 1
            except ApiError as error:
                if not _may_last(error):
                    raise
                refusal = error
        for claim, denial in judgement.denied.items():
            claim.decision = denial
        for claim in judgement.granted:
            claim.decision = (
                self._admit_without("reserving it", claim, refusal) if refusal else ADMIT
            )

    async def _judge(self, claims: Sequence[Claim], page: Page) -> Judgement:
        judgement = Judgement(self._snapshot, claims, page, {})
        if not (suspects := judgement.suspects()[:_MAX_REREADS]):
            return judgement
        # Our cache may have missed an uncordon, and a wrong denial stalls an upgrade. The second
        # look is safe: whatever is reserved after `page` was read makes our swap fail.
        live = await asyncio.gather(*map(self._read_node, suspects))
        return Judgement(self._snapshot, claims, page, dict(zip(suspects, live, strict=True)))

    async def _read_node(self, name: str) -> Node | None:
        try:
            path = NODES.path(name=name)
            reply = await self._client.request("GET", path, timeout=_REREAD_TIMEOUT)
        except NotFoundError:
            return None
        except KubeError:  # the cache's word stands
            return self._snapshot.nodes.get(name)
        node = NODE.read(reply.body)
        known = self._snapshot.nodes.get(name, node)
        if known.ready and not known.network_unavailable:  # perhaps by grace
            return replace(node, ready=True, network_unavailable=False)
        return node

    def _overdue(self, claim: Claim, *, answered: bool, contested: bool) -> Decision:
        cause = "the API server did not answer in time"
        if not (answered or contested):
            return self._admit_without("checking its budget", claim, cause)
        judgement = Judgement(self._snapshot, [claim], self._ledger.recall(), {})
        if judgement.denied:
            return judgement.denied[claim]
        if contested:
            return Decision(denial="too many nodes are being disrupted at once: try again")
        return self._admit_without("reserving it", claim, cause)

    def _admit_without(self, step: str, claim: Claim, cause: object) -> Decision:
        self._remember(claim)
        self.failures += 1
        log.warning("admitting with no reservation", extra={"node": claim.old.name, "error": cause})
        return Decision(warnings=[f"nodeward admits this without {step}: {cause}"])

    def _remember(self, claim: Claim) -> None:
        if not claim.dry_run:
            self._ledger.remember(claim.old)


def _may_last(refusal: ApiError) -> bool:
    """As a missing RBAC verb does.

    That must neither stop every drain nor turn enforcement off, so the replica then judges alone.
    """
    return refusal.status not in (*_CONTENDED, *_UNREACHABLE)
