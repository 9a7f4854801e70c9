"""Whether a Pod or its namespace has opted out of `--protect-pods`."""

from collections.abc import Mapping

from webhook._kube.client import Client
from webhook._model import names
from webhook._model.objects import Key
from webhook._model.resources import NAMESPACES
from webhook._model.wire import Codec, Metadata, WireObject
from webhook._runtime.context import Context
from webhook._runtime.workers import Readings

_TIMEOUT = 1.0  # a review may be waiting, and has 2 s in all


class WatchedOptOuts:
    """Spares the review of each new Pod a read of its namespace."""

    name = NAMESPACES.plural

    def __init__(self, context: Context) -> None:
        self._client, self._known = context.client, dict[str, bool]()
        codec = Codec(WireObject, lambda wire: wire.metadata)
        self._watch = context.watch(NAMESPACES, codec, self._put, self._delete)
        self.run = self._watch.run

    async def covers(
        self, namespace: str, labels: Mapping[str, str], annotations: Mapping[str, str]
    ) -> bool:
        """As `opted_out`, which it falls back on for a namespace that is too new to be known."""
        if namespace in self._known and not self._watch.stale:
            return self._known[namespace] or says_no(labels, annotations)
        return await opted_out(self._client, namespace, labels, annotations)

    def readings(self) -> Readings:
        return {}

    def _put(self, namespace: Metadata) -> None:
        self._known[namespace.name] = says_no(namespace.labels or {}, namespace.annotations or {})

    def _delete(self, key: Key) -> None:
        del self._known[key.name]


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
