"""The objects in a review, decoded once however many features look at them."""

from functools import cached_property

from msgspec.structs import replace

from webhook._admission.review import Request
from webhook._engine.bounds import bounded
from webhook._model.objects import Key, Node, Service, Stamp
from webhook._model.wire import NODE, SERVICE, WireService


class Review:
    def __init__(self, request: Request) -> None:
        self.request = request

    @cached_property
    def nodes(self) -> tuple[Node, Node | None]:
        """The stored Node and the requested one, which is None for a DELETE."""
        request = self.request
        old = NODE.read(request.old_object)
        return old, None if request.operation == "DELETE" else NODE.read(request.object)

    @cached_property
    def service_as_sent(self) -> WireService:
        return SERVICE.decode(self.request.object)

    @cached_property
    def services(self) -> tuple[Service | None, Service]:
        """The stored Service and the requested one, both with the stamp that is stored."""
        request = self.request
        old = bounded(SERVICE.read(request.old_object)) if request.operation == "UPDATE" else None
        new = bounded(SERVICE.convert(self.service_as_sent))
        key = Key(new.key.namespace or request.namespace, new.key.name)
        return old, replace(new, key=key, stamp=old.stamp if old else Stamp())
