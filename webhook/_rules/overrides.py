"""`nodeward.io/allow-disruption`: a person's word that a node may go, whatever it costs."""

import math

from webhook._model import names
from webhook._model.objects import Node
from webhook._model.times import format_time, parse_time

_SUGGESTED_SECONDS = 3600  # long enough for a drain, and too short to be forgotten


def allows_disruption(node: Node, now: float) -> bool:
    """`now` is a Unix time."""
    return now < (_lapses(node) or 0)


def suggested_override(node_name: str, now: float) -> str:
    """A command to paste. It overwrites, since an earlier override may have lapsed."""
    return (
        f"kubectl annotate --overwrite node {node_name}"
        f" {names.ALLOW_DISRUPTION}={_suggested_time(now)}"
    )


def _suggested_time(now: float) -> str:
    """It is rounded up to a minute, so that a tool that retries prints the same line each time."""
    return format_time(math.ceil((now + _SUGGESTED_SECONDS) / 60) * 60)


def _lapses(node: Node) -> float | None:
    """The Unix time at which the override ends, or None if its value is unreadable."""
    value = node.annotations.get(names.ALLOW_DISRUPTION, "false").strip()
    match value.lower():
        case "true":
            return math.inf
        case "false":
            return -math.inf
    return parse_time(value)
