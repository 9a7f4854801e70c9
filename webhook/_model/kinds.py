"""The kinds of object that the engine reads. Watches, file input and RBAC follow this table."""

from typing import Any, NamedTuple

from webhook._model import resources, wire
from webhook._model.resources import Resource
from webhook._model.wire import Codec


class Kind(NamedTuple):
    resource: Resource
    codec: Codec[Any, Any]
    namespaced: bool = True
    # nodeward works without an optional kind, and says what it cannot judge for want of it.
    optional: bool = False


# Any order gives the same snapshot. With Services last, each one's plan is resolved only once.
KINDS = (
    Kind(resources.NODES, wire.NODE, namespaced=False),
    Kind(resources.ENDPOINT_SLICES, wire.ENDPOINT_SLICE),
    Kind(resources.SERVICES, wire.SERVICE),
)
