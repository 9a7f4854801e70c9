"""Filling a snapshot once, for a command."""

from http import HTTPStatus

import msgspec

from webhook._engine.snapshot import Snapshot
from webhook._kube.access import is_defined
from webhook._kube.client import Client
from webhook._kube.errors import ApiError, KubeError
from webhook._kube.listing import items
from webhook._model.kinds import KINDS


async def fill(snapshot: Snapshot, client: Client, namespace: str) -> None:
    """With a `namespace`, only its Services are read, and only what bears on them."""
    for kind in KINDS:
        resource = kind.resource
        if resource.custom and not await is_defined(client, resource):
            continue
        # A provider keeps its objects in a namespace of its own.
        path = resource.path(namespace if kind.namespaced and not resource.custom else "")
        try:
            async for item in items(client, path):
                snapshot.put(kind.codec.read(item))
        except msgspec.DecodeError as error:
            raise KubeError(f"an object in {path} cannot be read: {error}") from None
        except ApiError as error:
            if not (kind.optional and error.status == HTTPStatus.FORBIDDEN):
                raise
            snapshot.set_unreadable(resource, str(error))
