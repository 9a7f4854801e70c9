"""What to tell someone who creates or changes a Service."""

from collections.abc import Iterator
from dataclasses import dataclass

from webhook._admission.mutation import reviewed_services
from webhook._admission.review import Decision, Request
from webhook._engine.diagnosis import why_empty
from webhook._engine.snapshot import Snapshot
from webhook._kube.watch import Caches
from webhook._model import names
from webhook._model.objects import Service
from webhook._model.wire import SERVICE
from webhook._rules import findings
from webhook._rules.dns_names import DnsSettings, name_problems
from webhook._rules.policy import Policy, read_policy, released_addresses
from webhook._rules.text import one_line, quoted


@dataclass(frozen=True, kw_only=True)
class ServiceValidator:
    snapshot: Snapshot
    caches: Caches
    dns: DnsSettings
    enforce: bool

    def review(self, request: Request) -> Decision:
        old, new = reviewed_services(request, SERVICE.decode(request.object))
        policy = read_policy(new, self.snapshot.rules)
        old_policy = read_policy(old, self.snapshot.rules) if old else Policy()
        subject = f"Service {new.key}"

        warnings: list[str] = []
        emptied = None
        redefined = not policy.defines_same_set(old_policy) or policy.minimum != old_policy.minimum
        if redefined and policy.selector is not None:
            if (seconds := self.caches.stale_for) is not None:
                warnings.append(findings.stale_view(seconds))
            elif found := self._shortfall(new):
                words, empty = found
                warnings.append(f"{subject} would have {words}")
                emptied = str(new.key) if empty else None
        if old and (addresses := released_addresses(old, new, policy)):
            warnings.append(
                f"{subject} gives up its load balancer at {findings.address_list(addresses)}:"
                " update whatever points there"
            )
        warnings += [f"{subject}: {problem.message}" for problem in policy.problems]
        warnings += [f"{subject}: {problem}" for problem in self._dns_problems(new, policy)]
        denial = _newly_unreadable(old, new, policy) if self.enforce else None
        return Decision(warnings=warnings, denial=denial, emptied=emptied)

    def _shortfall(self, service: Service) -> tuple[str, bool] | None:
        """What the Service would be short of, and whether that is everything."""
        view = self.snapshot.evaluate(service)
        assert view.sets is not None
        sets, minimum = view.sets, view.policy.minimum
        if sets.ranking and not sets.ranking.tiers and sets.pool.available:
            return None  # a Service usually comes before its Pods
        words = findings.shortfall(sets.tally, minimum)
        if not sets.eligible:
            return f"{words}: {why_empty(self.snapshot, view)}", True
        return (words, False) if minimum.at_risk(sets.tally) else None

    def _dns_problems(self, service: Service, policy: Policy) -> Iterator[str]:
        if policy.dns:
            yield from name_problems(policy.dns.names, service.annotations, self.dns)
            for name in policy.dns.names:
                if others := self.snapshot.claims[name] - {service.key}:
                    yield (
                        f"DNS name {quoted(name, 80)} is also claimed by Service {min(others)};"
                        " whichever already publishes it keeps it"
                    )


def _newly_unreadable(old: Service | None, new: Service, policy: Policy) -> str | None:
    """A value that was already stored never blocks an update."""
    before = old.annotations if old else {}
    messages = [
        message
        for key, message, unreadable in policy.problems
        if unreadable and key.startswith(names.PREFIX) and new.annotations[key] != before.get(key)
    ]
    return one_line(f"Service {new.key}: {'; '.join(messages)}", 1024) if messages else None
