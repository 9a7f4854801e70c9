"""Which Pods a drain evicts, and which PodDisruptionBudgets have a say in each eviction."""

import functools
from collections.abc import Iterable, Mapping

from webhook._model.resources import DAEMON_SETS
from webhook._model.workloads import Budget, Pod, PodSelector
from webhook._rules.selectors import Selector, SelectorError, from_fields


def is_evicted_by_drain(pod: Pod) -> bool:
    """As for `kubectl drain --ignore-daemonsets`."""
    daemon = pod.controller is not None and pod.controller.kind == DAEMON_SETS.kind
    return not pod.mirror and (pod.finished or not daemon)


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
