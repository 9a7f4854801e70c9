"""`nodeward.io/allow-disruption`: a person's word that a node may go, whatever it costs."""

from webhook._model import names
from webhook._model.objects import Node
from webhook._model.times import parse_time


def allows_disruption(node: Node, now: float) -> bool:
    """The value is `true`, or the time at which the override lapses. `now` is a Unix time."""
    value = node.annotations.get(names.ALLOW_DISRUPTION, "").strip()
    return bool(value) and (value.lower() == "true" or now < (parse_time(value) or 0))
