"""The nodes that nodeward, or an override, treats specially just now."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from webhook._kube.published import Published
from webhook._model import names
from webhook._model.objects import Node
from webhook._model.times import parse_time
from webhook._rules.overrides import allows_disruption, describe_override
from webhook._rules.reasons import taints_among
from webhook._rules.settings import UNSTOPPABLE_TAINTS
from webhook._rules.text import one_line

_EXCLUDED_BY = {
    names.DRAIN_VALUE: "out of load balancers for a drain, until it is schedulable and healthy",
    names.MANUAL_VALUE: "out of load balancers until `nodeward include`",
}


class NodeState(StrEnum):
    HELD = "held"
    LEAVING = "leaving"
    EXCLUDED = "excluded"
    GATED = "gated"
    OVERRIDDEN = "overridden"


class NotableNode(NamedTuple):
    name: str
    state: NodeState
    detail: str


def notable(node: Node, guard: Published | None, now: float) -> Iterator[NotableNode]:
    """`guard` has the server's settings, if it is known to be guarding drains."""
    if since := node.annotations.get(names.LEAVING_SINCE):
        leaving = f"leaving since {one_line(since, 40)}"
        if guard and _is_held(node, guard, now - (parse_time(since) or 0), now):
            yield NotableNode(node.name, NodeState.HELD, f"{leaving}; its evictions have to wait")
        else:
            yield NotableNode(node.name, NodeState.LEAVING, leaving)
    if words := _EXCLUDED_BY.get(node.labels.get(names.EXCLUDE_LABEL, "")):
        yield NotableNode(node.name, NodeState.EXCLUDED, words)
    if node.gated:
        yield NotableNode(node.name, NodeState.GATED, "out of load balancers until it is healthy")
    if allows_disruption(node, now):
        yield NotableNode(node.name, NodeState.OVERRIDDEN, describe_override(node))


def _is_held(node: Node, guard: Published, leaving_for: float, now: float) -> bool:
    if not node.ready or allows_disruption(node, now) or taints_among(node, UNSTOPPABLE_TAINTS):
        return False
    label = node.labels.get(names.EXCLUDE_LABEL)
    if label is None:
        return leaving_for < guard.max_hold + guard.traffic_delay
    # The label has no time of its own, but the guard sets it only after the node starts leaving.
    return label == names.DRAIN_VALUE and leaving_for < guard.traffic_delay
