"""Creates, patches and deletes the objects that a feature owns."""

from webhook._kube.client import JSON, MERGE_PATCH, Reply
from webhook._model import names
from webhook._model.objects import Key, Node, Service
from webhook._model.resources import Json, Resource
from webhook._runtime.writer import Writer

SELECTOR = f"{names.MANAGED_BY_LABEL}={names.NAME}"


class OwnedObjects:
    """Objects of one kind. Each has our label, and is garbage-collected with its owner.

    `how` holds the options of `Writer.send`. A `version` is a precondition.
    """

    def __init__(self, writer: Writer, controller: str, resource: Resource, **how: bool) -> None:
        self._writer, self._controller, self._resource = writer, controller, resource
        self._how = how

    async def create(
        self, key: Key, owner: Service | Node | None, **fields: object
    ) -> Reply | None:
        body = self._resource.new(**_with_metadata(fields, owner, name=key.name))
        return await self._send("POST", self._resource.path(key.namespace), body)

    async def patch(
        self, key: Key, version: str, owner: Service | Node | None, **fields: object
    ) -> Reply | None:
        patch = _with_metadata(fields, owner, resourceVersion=version)
        return await self._send("PATCH", self._resource.path(*key), patch, MERGE_PATCH)

    async def delete(self, key: Key, version: str | None) -> None:
        options = {"preconditions": {"resourceVersion": version}}
        await self._send("DELETE", self._resource.path(*key), options)

    async def _send(self, method: str, path: str, body: Json, kind: str = JSON) -> Reply | None:
        return await self._writer.send(self._controller, method, path, body, kind, **self._how)


def _with_metadata(fields: Json, owner: Service | Node | None, **identity: str) -> Json:
    metadata = fields.get("metadata", {}) | identity
    metadata["labels"] = metadata.get("labels", {}) | {names.MANAGED_BY_LABEL: names.NAME}
    if owner:
        # No blockOwnerDeletion: nothing of ours may hold up the deletion of a Service or a Node.
        reference = {"kind": type(owner).__name__, "name": owner.key.name, "uid": owner.uid}
        metadata["ownerReferences"] = [{"apiVersion": "v1", **reference, "controller": True}]
    return fields | {"metadata": metadata}
