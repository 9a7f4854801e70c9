"""Taking a node out of load balancers by hand, and putting it back. No server is involved."""

from webhook._kube.client import MERGE_PATCH, Client
from webhook._kube.errors import ConflictError
from webhook._model import names
from webhook._model.resources import NODES
from webhook._model.wire import NODE
from webhook._runtime.exclude_label import Owner

_ATTEMPTS = 5  # a heartbeat may get in between the read and the write


async def set_label(client: Client, name: str, value: Owner | None) -> str | None:
    """Set or remove the exclude label, unless it is another's. Returns the value that it had."""
    path = NODES.path(name=name)
    for attempts_left in reversed(range(_ATTEMPTS)):
        node = NODE.read((await client.request("GET", path)).body)
        found = node.labels.get(names.EXCLUDE_LABEL)
        if found == value or found not in (None, *Owner):
            break
        metadata = {"resourceVersion": node.version, "labels": {names.EXCLUDE_LABEL: value}}
        try:
            await client.request("PATCH", path, {"metadata": metadata}, content_type=MERGE_PATCH)
            break
        except ConflictError:
            if not attempts_left:
                raise
    return found
