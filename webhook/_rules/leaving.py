"""What a node says of itself about a drain: whether one is under way, and whether it may wait."""

from webhook._model import names
from webhook._model.objects import Node
from webhook._rules.overrides import allows_disruption
from webhook._rules.reasons import is_healthy, taints_among
from webhook._rules.settings import UNSTOPPABLE_TAINTS, RuleSettings


def may_leave(node: Node, rules: RuleSettings) -> bool:
    """Whether an eviction from it is part of a drain. People also cordon whole pools in advance."""
    return node.unschedulable or bool(taints_among(node, rules.removal_taints))


def leaves_at_once(node: Node, rules: RuleSettings) -> bool:
    """Whether it starts leaving with no eviction. Karpenter may yet take its taint back."""
    return not names.KARPENTER_TAINTS.issuperset(taints_among(node, rules.removal_taints))


def is_leaving(node: Node, rules: RuleSettings) -> bool:
    return names.LEAVING_SINCE in node.annotations and may_leave(node, rules)


def bears_traces(node: Node) -> bool:
    """Whether it has the guard's annotation or label."""
    return names.LEAVING_SINCE in node.annotations or has_drain_label(node)


def has_drain_label(node: Node) -> bool:
    return node.labels.get(names.EXCLUDE_LABEL) == names.DRAIN_VALUE


def is_back(node: Node, rules: RuleSettings) -> bool:
    return not may_leave(node, rules) and is_healthy(node, rules)


def is_unstoppable(node: Node, now: float) -> bool:
    """Whether it goes whatever we say: its machine is doomed, or a person has said that it may."""
    return allows_disruption(node, now) or bool(taints_among(node, UNSTOPPABLE_TAINTS))
