"""Who owns the exclude label on a node. Its value says so, and nobody touches another's."""

from enum import StrEnum

from webhook._kube.patches import pointer
from webhook._model import names
from webhook._model.resources import Json

_LABEL = pointer("labels", names.EXCLUDE_LABEL)


class Owner(StrEnum):
    GATE = names.GATE_VALUE
    DRAIN = names.DRAIN_VALUE
    MANUAL = names.MANUAL_VALUE

    @property
    def selector(self) -> str:
        return f"{names.EXCLUDE_LABEL}={self}"


def release(uid: str, owner: Owner) -> list[Json]:
    """A JSON Patch that removes the label, but only the owner's and only from that very node."""
    return [
        {"op": "test", "path": "/metadata/uid", "value": uid},
        {"op": "test", "path": _LABEL, "value": owner.value},
        {"op": "remove", "path": _LABEL},
    ]
