"""The ConfigMap in which replicas reserve disruptions, as evictions do in a PDB's status.

An entry is keyed by node and holds the resourceVersion that the admitted write builds on. Each
replica stops counting it once its own view of that node is newer, but only expiry deletes it:
were the first replica to see the write to delete it, one that lags would count the node as
present and admit too much.
"""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from webhook._kube.client import Client
from webhook._model import names
from webhook._model.objects import Node, is_newer
from webhook._model.resources import CONFIG_MAPS, Json
from webhook._model.wire import Shape

LIFETIME = 10.0
# An expiry further off than this comes from a wrong clock or an edit, and must not block a node.
_MAX_CLOCK_SKEW = 60.0


class Reservation(Shape):
    resource_version: str
    expires: float  # Unix time


@dataclass(frozen=True)
class Page:
    """The ledger as it was read once."""

    stored: Json | None
    reservations: dict[str, Reservation]  # those that have not expired


class Ledger:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._path = CONFIG_MAPS.path(namespace, names.RESERVATIONS_CONFIG_MAP)
        self._seen: dict[str, Reservation] = {}  # as last read or written
        self._remembered: dict[str, Reservation] = {}

    def remember(self, node: Node) -> None:
        """Count a change that was admitted without a swap. Other replicas learn of it later."""
        self._remembered = _merge(self._remembered.items(), [_entry(node)])

    def recall(self) -> Page:
        """What this replica knows without asking."""
        return Page(None, _merge(self._seen.items(), self._remembered.items()))

    async def read(self) -> Page:
        stored = await self._client.find(self._path)
        entries = []
        for node, text in ((stored or {}).get("data") or {}).items():
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                entries.append((node, msgspec.json.decode(text, type=Reservation)))
        self._seen = _merge(entries)
        return Page(stored, self.recall().reservations)

    async def reserve(self, page: Page, nodes: Iterable[Node]) -> None:
        """Raises ConflictError if the ledger has changed since `page` was read."""
        reservations = _merge(page.reservations.items(), map(_entry, nodes))
        data = {name: msgspec.json.encode(each).decode() for name, each in reservations.items()}
        if page.stored:
            await self._client.request("PUT", self._path, page.stored | {"data": data})
        else:
            body = CONFIG_MAPS.new({"name": names.RESERVATIONS_CONFIG_MAP}, data=data)
            await self._client.request("POST", CONFIG_MAPS.path(self._namespace), body)
        self._seen = reservations


def _entry(node: Node) -> tuple[str, Reservation]:
    return node.name, Reservation(node.version, round(time.time() + LIFETIME, 3))


def _merge(*sources: Iterable[tuple[str, Reservation]]) -> dict[str, Reservation]:
    """The entries that have not expired, one for each node."""
    now = time.time()
    merged: dict[str, Reservation] = {}
    for source in sources:
        for name, entry in source:
            if not 0 < entry.expires - now < LIFETIME + _MAX_CLOCK_SKEW:
                continue
            held = merged.get(name, entry)
            # The API server's first try at a write may build on a stale copy of the node.
            newest = held if is_newer(held.resource_version, entry.resource_version) else entry
            merged[name] = Reservation(newest.resource_version, max(held.expires, entry.expires))
    return merged
