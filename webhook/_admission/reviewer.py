"""Sends each review to its handler, and makes sure that our own error never costs a write."""

import logging
from dataclasses import dataclass
from enum import StrEnum

from msgspec.structs import replace

from webhook._admission.mutation import gate_node, stamp_service, strip_stale_ingress
from webhook._admission.nodes import NodeValidator
from webhook._admission.review import ADMIT, Decision, Outcome, Request
from webhook._admission.services import ServiceValidator
from webhook._engine.snapshot import Snapshot
from webhook._kube.watch import Caches
from webhook._model import names

log = logging.getLogger(__name__)


class Phase(StrEnum):
    MUTATE = "mutate"
    VALIDATE = "validate"


@dataclass(frozen=True, kw_only=True)
class Reviewer:
    snapshot: Snapshot
    caches: Caches
    nodes: NodeValidator
    services: ServiceValidator
    gate: bool
    dry_run: bool

    async def review(self, phase: Phase, request: Request) -> tuple[Decision, Outcome]:
        if request.dry_run and request.field_manager == names.PROBE_FIELD_MANAGER:
            return Decision(warnings=[f"{names.PROBE} reached {phase}"]), Outcome.ALLOWED
        if not self.caches.filled:
            return ADMIT, Outcome.NOT_READY
        # Anyone can claim a field manager, so ours never exempts a Node.
        if request.subject == "Service" and request.field_manager == names.NAME:
            return ADMIT, Outcome.ALLOWED
        try:
            decision = (
                self._mutate(request) if phase is Phase.MUTATE else await self._validate(request)
            )
        except Exception:
            log.exception("review failed; admitting it unchanged", extra={"uid": request.uid[:64]})
            return ADMIT, Outcome.ERROR
        if self.dry_run and (decision.patch or decision.denial):
            decision = _disarm(request, decision)
        return decision, decision.outcome

    def _mutate(self, request: Request) -> Decision:
        match request.subject, request.sub_resource, request.operation:
            case "Service", "", "CREATE" | "UPDATE":
                return stamp_service(request, self.snapshot, current=self.caches.current)
            case "Service", "status", "UPDATE":
                return strip_stale_ingress(request, self.snapshot.rules)
            case "Node", "", "CREATE" if self.gate:
                return gate_node(request, self.snapshot.rules)
        return ADMIT

    async def _validate(self, request: Request) -> Decision:
        match request.subject, request.sub_resource, request.operation:
            case "Service", "", "CREATE" | "UPDATE":
                return self.services.review(request)
            case "Node", "", "UPDATE" | "DELETE":
                return await self.nodes.review(request)
        return ADMIT


def _disarm(request: Request, decision: Decision) -> Decision:
    """Under `--dry-run`, say what would have been done."""
    fields = {"kind": request.subject, "patch": decision.patch, "denial": decision.denial}
    log.info("dry run: admitting unchanged", extra=fields)
    if decision.denial:
        warnings = [f"nodeward --dry-run would deny this: {decision.denial}", *decision.warnings]
    else:
        warnings = [
            f"nodeward --dry-run changed nothing; otherwise: {w}" for w in decision.warnings
        ]
    return replace(decision, patch=(), denial=None, warnings=warnings)
