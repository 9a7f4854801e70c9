"""What the objects that nodeward creates have in common."""

from webhook._model import names
from webhook._model.objects import Node, Service
from webhook._model.resources import Json


def owned_metadata(owner: Service | Node) -> Json:
    # No blockOwnerDeletion: nothing of ours may hold up the deletion of a Service or a Node.
    reference = {
        "apiVersion": "v1",
        "kind": type(owner).__name__,
        "name": owner.key.name,
        "uid": owner.uid,
        "controller": True,
    }
    return {"labels": {names.MANAGED_BY_LABEL: names.NAME}, "ownerReferences": [reference]}


def delete_options(version: str) -> Json:
    return {"preconditions": {"resourceVersion": version}}
