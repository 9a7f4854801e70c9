"""Matches Pods to their DaemonSet, and a DaemonSet to the nodes that it runs on."""

from collections.abc import Iterable

from webhook._model.objects import NO_EXECUTE, DaemonSet, Node, NodeTerm, Taint, Toleration
from webhook._rules.selectors import SelectorError, from_fields

# The API server cuts a `generateName` to this length before it adds five random characters.
_MAX_PREFIX = 58
# The controller gives every Pod a toleration for these.
_ALWAYS_TOLERATED = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def named_after(pod: str, daemon_set: DaemonSet) -> bool:
    prefix = f"{daemon_set.key.name}-"[:_MAX_PREFIX]
    return pod.startswith(prefix) and "-" not in pod[len(prefix) :]


def evicting_taints(node: Node) -> set[Taint]:
    return {taint for taint in node.taints if taint.effect == NO_EXECUTE}


def runs_on(daemon_set: DaemonSet, node: Node) -> bool:
    """Whether a Pod that is on the node may stay. A `NoSchedule` taint keeps only new ones off."""
    return selects(daemon_set, node) and tolerates(daemon_set, evicting_taints(node))


def selects(daemon_set: DaemonSet, node: Node) -> bool:
    return daemon_set.node_selector.items() <= node.labels.items() and (
        daemon_set.affinity is None or any(_holds(term, node) for term in daemon_set.affinity)
    )


def tolerates(daemon_set: DaemonSet, taints: Iterable[Taint]) -> bool:
    return all(
        taint.key in _ALWAYS_TOLERATED
        or any(_covers(toleration, taint) for toleration in daemon_set.tolerations)
        for taint in taints
    )


def _holds(term: NodeTerm, node: Node) -> bool:
    """As for the scheduler, a term that is empty or makes no sense matches no node."""
    try:
        return (
            bool(term.match_expressions or term.match_fields)
            and from_fields(None, term.match_expressions).matches(node.labels)
            and from_fields(None, term.match_fields).matches({"metadata.name": node.name})
        )
    except SelectorError:
        return False


def _covers(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )
