"""Whether a Pod or its namespace has opted out of `--protect-pods`."""

from collections.abc import Mapping

from webhook._kube.client import Client
from webhook._model import names
from webhook._model.resources import NAMESPACES

_TIMEOUT = 1.0  # a review may be waiting, and has 2 s in all


async def opted_out(
    client: Client, namespace: str, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> bool:
    """Takes the Pod's labels and annotations. Raises `KubeError` if it cannot tell."""
    if says_no(labels, annotations):
        return True
    found = await client.find(NAMESPACES.path(name=namespace), timeout=_TIMEOUT)
    metadata = found["metadata"] if found else {}
    return says_no(metadata.get("labels", {}), metadata.get("annotations", {}))


def says_no(*maps: Mapping[str, str]) -> bool:
    return any(each.get(names.PROTECT, "").strip().lower() == "false" for each in maps)
