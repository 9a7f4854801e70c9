"""What the objects that nodeward creates have in common."""

from collections.abc import Callable
from typing import Any, Protocol

from webhook._kube.watch import Watch
from webhook._model import names
from webhook._model.objects import Key, Node, Service
from webhook._model.resources import Json, Resource
from webhook._model.wire import Codec, M


class WatchFactory(Protocol):
    def __call__(
        self,
        resource: Resource,
        codec: Codec[Any, M],
        put: Callable[[M], None],
        delete: Callable[[Key], None],
    ) -> Watch[M]: ...


def owned_metadata(owner: Service | Node) -> Json:
    # No blockOwnerDeletion: nothing of ours may hold up the deletion of a Service or a Node.
    reference = {
        "apiVersion": "v1",
        "kind": type(owner).__name__,
        "name": owner.key.name if isinstance(owner, Service) else owner.name,
        "uid": owner.uid,
        "controller": True,
    }
    return {"labels": {names.MANAGED_BY_LABEL: names.NAME}, "ownerReferences": [reference]}


def delete_options(version: str) -> Json:
    return {"preconditions": {"resourceVersion": version}}
