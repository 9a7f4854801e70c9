"""What to tell someone who creates or changes a Service."""

from collections.abc import Iterator

from webhook._admission.review import Decision
from webhook._admission.subjects import Review
from webhook._engine.diagnosis import why_empty, why_not_serving
from webhook._engine.plans import Covered, Plan, released_addresses
from webhook._engine.sets import Sets
from webhook._model.objects import Service
from webhook._rules import findings
from webhook._rules.risk import State
from webhook._rules.text import quoted
from webhook._runtime.context import Context


class ServiceWarnings:
    def __init__(self, context: Context) -> None:
        self._snapshot, self._caches = context.snapshot, context.caches
        self._dns = context.settings.dns

    async def review(self, review: Review) -> Decision:
        old, new = review.services
        view = self._snapshot.evaluate(new)
        plan, sets = view.plan, view.sets
        subject = f"Service {new.key}"

        warnings: list[str] = []
        audit = {}
        if sets and not (old and _alike(sets.plan, self._snapshot.plan(old))):
            if (seconds := self._caches.stale_for) is not None:
                warnings.append(findings.stale_view(seconds))
            elif found := self._shortfall(sets):
                words, empty = found
                warnings.append(f"{subject} would have {words}")
                audit = {"no-eligible-nodes": str(new.key)} if empty else {}
        if old and (addresses := released_addresses(old, new, plan)):
            warnings.append(
                f"{subject} gives up its load balancer at {findings.address_list(addresses)}:"
                " update whatever points there"
            )
        warnings += [f"{subject}: {problem.message}" for problem in plan.problems]
        warnings += [f"{subject}: {problem}" for problem in self._dns_problems(new, plan)]
        return Decision(warnings=warnings, audit=audit)

    def _shortfall(self, sets: Sets) -> tuple[str, bool] | None:
        """What the Service would be short of, and whether its eligible set would be empty."""
        snapshot = self._snapshot
        tally, minimum, hosts = sets.tally, sets.plan.minimum, sets.backends.hosts
        if sets.plan.local and not hosts.any_endpoint and sets.candidates:
            return None  # a Service usually comes before its Pods
        match minimum.forecast(tally):
            case State.OK if minimum.is_outage(tally) and hosts.any_working:
                return f"no serving nodes: {why_not_serving(snapshot, sets)}", False
            case State.OK:
                return None
            case State.EMPTY:
                outage = "no serving nodes and " if hosts.any_working and not tally.serving else ""
                cause = why_empty(snapshot, sets) + findings.still_served(tally)
                return f"{outage}no eligible nodes: {cause}", True
        return findings.shortfall(tally, minimum), False

    def _dns_problems(self, service: Service, plan: Plan) -> Iterator[str]:
        if plan.dns:
            yield from plan.dns.name_warnings(self._dns)
            for name in plan.dns.names:
                if others := self._snapshot.dns_requests[name] - {service.key}:
                    yield (
                        f"DNS name {quoted(name, 80)} is also claimed by Service {min(others)};"
                        " whichever already publishes it keeps it"
                    )


def _alike(plan: Covered, old: Plan) -> bool:
    """An update that leaves a Service's nodes and minimum as they were gets no news of them."""
    return isinstance(old, Covered) and all(
        getattr(plan, field) == getattr(old, field)
        for field in ("provider", "nodes", "local", "scope", "minimum")
    )
