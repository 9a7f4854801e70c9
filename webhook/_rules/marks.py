"""What a load balancer may drop a node for. Each provider says which of these it heeds.

A cordon is not among them: no load balancer drops a cordoned node.
"""

from enum import StrEnum

from webhook._model import names
from webhook._model.objects import Node
from webhook._rules.reasons import is_excluded


class Mark(StrEnum):
    EXCLUDE_LABEL = "ExcludeLabel"  # with any value that does not read as false
    ANY_EXCLUDE_LABEL = "AnyExcludeLabel"  # even with the value `false`
    DELETING = "Deleting"
    AUTOSCALER_TAINT = "AutoscalerTaint"
    KARPENTER_TAINT = "KarpenterTaint"


Marks = frozenset[Mark]
LABEL_MARKS: Marks = frozenset({Mark.EXCLUDE_LABEL, Mark.ANY_EXCLUDE_LABEL})
_PHRASES = {
    Mark.EXCLUDE_LABEL: f"has the label {names.EXCLUDE_LABEL}",
    Mark.ANY_EXCLUDE_LABEL: f"has the label {names.EXCLUDE_LABEL}",
    Mark.DELETING: "is being deleted",
    Mark.AUTOSCALER_TAINT: f"has the taint {names.AUTOSCALER_TAINT}",
    Mark.KARPENTER_TAINT: "has Karpenter's disruption taint",
}


def describe_mark(mark: Mark) -> str:
    """A phrase to follow the node's name."""
    return _PHRASES[mark]


def marks_of(node: Node) -> Marks:
    marks = []
    if names.EXCLUDE_LABEL in node.labels:
        marks.append(Mark.ANY_EXCLUDE_LABEL)
        if is_excluded(node):
            marks.append(Mark.EXCLUDE_LABEL)
    if node.deleting:
        marks.append(Mark.DELETING)
    for taint in node.taints:
        if taint.key == names.AUTOSCALER_TAINT:
            marks.append(Mark.AUTOSCALER_TAINT)
        elif taint.key in names.KARPENTER_TAINTS:
            marks.append(Mark.KARPENTER_TAINT)
    return frozenset(marks)
