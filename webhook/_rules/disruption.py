"""Which Pods a drain evicts, and which PodDisruptionBudgets have a say in each eviction."""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from webhook._model import names
from webhook._model.objects import Key
from webhook._model.resources import DAEMON_SETS
from webhook._model.workloads import Budget, Pod, PodSelector
from webhook._rules.selectors import Selector, SelectorError, from_fields

ADD_OR_RELAX = "add a replica if the workload can run one, or relax the budget"


def is_evicted_by_drain(pod: Pod) -> bool:
    """As for `kubectl drain --ignore-daemonsets`."""
    daemon = pod.controller is not None and pod.controller.kind == DAEMON_SETS.kind
    return not pod.mirror and (pod.finished or not daemon)


def is_hold_pod(pod: Key, own_namespace: str) -> bool:
    return pod.namespace == own_namespace and pod.name.startswith(f"{names.HOLD_POD}-")


def ignores_budgets(pod: Pod) -> bool:
    """The API server evicts such a Pod without looking for a budget."""
    return pod.finished or pod.deleting or pod.phase == "Pending"


def budgets_of(pod: Pod, budgets: Iterable[Budget]) -> list[Budget]:
    """With more than one, the API server refuses every eviction."""
    return [
        budget
        for budget in budgets
        if budget.key.namespace == pod.key.namespace and selects(budget.selector, pod.labels)
    ]


def selects(selector: PodSelector | None, labels: Mapping[str, str]) -> bool:
    parsed = _parsed(selector) if selector else None
    return parsed is not None and parsed.matches(labels)


@functools.lru_cache(maxsize=4096)
def _parsed(selector: PodSelector) -> Selector | None:
    try:
        return from_fields(dict(selector.labels), selector.expressions)
    except SelectorError:
        return None  # the API server passes over such a budget too


class Allowance(NamedTuple):
    """A budget's counts, as the disruption controller makes them."""

    healthy: int
    desired: int
    expected: int  # 0 if the controller cannot count, and then it allows nothing

    @property
    def evictions(self) -> int:
        return max(self.healthy - self.desired, 0) if self.expected else 0


def needs_scale(budget: Budget) -> bool:
    """Whether it counts by its controllers' replicas, and not by the Pods that exist."""
    return budget.max_unavailable is not None or isinstance(budget.min_available, str)


def allowance(budget: Budget, pods: Collection[Pod], scale: int) -> Allowance:
    """`pods` are those that it selects, and `scale` the sum of their controllers' replicas."""
    healthy = sum(pod.ready and not pod.deleting for pod in pods)
    if budget.max_unavailable is not None:
        return Allowance(healthy, max(scale - _scaled(budget.max_unavailable, scale), 0), scale)
    if budget.min_available is None:
        return Allowance(healthy, 0, 0)
    expected = scale if needs_scale(budget) else len(pods)
    return Allowance(healthy, _scaled(budget.min_available, scale), expected)


def allows(budget: Budget, counts: Allowance, pod: Pod) -> bool:
    """The API server's answer to the eviction of a running Pod that has this one budget."""
    if not pod.ready and (budget.always_evicts_unready or counts.healthy >= counts.desired > 0):
        return True
    return counts.evictions > 0


def _scaled(value: int | str, total: int) -> int:
    """A percentage is rounded up, for `maxUnavailable` too."""
    return value if isinstance(value, int) else -(-int(value.removesuffix("%")) * total // 100)
