"""Services with equal filters share a pool, and so the work of selecting nodes."""

import bisect
import functools
import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

from webhook._engine.nodes import Bits, NodeIndex
from webhook._model.objects import Key
from webhook._rules.reasons import Marks
from webhook._rules.risk import Minimum
from webhook._rules.selectors import NodeFilter

# For `bytes.translate`: each of these keeps one bit of every byte.
_ONLY_BIT = [bytes(byte & 1 << place for byte in range(256)) for place in range(8)]


class Profile(NamedTuple):
    """What Services of one pool, none of them Local, must share to fare alike in a change."""

    drops: Marks
    minimum: Minimum
    reachable: bool  # there is a working endpoint somewhere


class FilterGroup:
    """The nodes that one filter picks, and the Services that use it."""

    def __init__(self, nodes: NodeFilter, index: NodeIndex) -> None:
        self.nodes, self.keys, self._index = nodes, nodes.keys, index
        # A review judges each of these sorted lists once, however long it is.
        self.by_profile: dict[Profile, list[Key]] = {}
        self.local: set[Key] = set()

    @functools.cached_property
    def selected(self) -> Bits:
        return self._index.matching(self.nodes)

    def add(self, key: Key, profile: Profile | None) -> None:
        if profile is None:
            self.local.add(key)
        else:
            bisect.insort(self.by_profile.setdefault(profile, []), key)

    def remove(self, key: Key, profile: Profile | None) -> None:
        if profile is None:
            self.local.remove(key)
            return
        services = self.by_profile[profile]
        del services[bisect.bisect_left(services, key)]
        if not services:
            del self.by_profile[profile]


class FilterGroups:
    """The pools that are in use."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._by_filter: dict[NodeFilter, FilterGroup] = {}
        self._table: tuple[list[FilterGroup], bytes] | None = None

    def __iter__(self) -> Iterator[FilterGroup]:
        return iter(self._by_filter.values())

    def __len__(self) -> int:
        return len(self._by_filter)

    def __contains__(self, nodes: NodeFilter) -> bool:
        return nodes in self._by_filter

    def of(self, nodes: NodeFilter) -> FilterGroup:
        """A filter that is not in use gets a new pool, which is kept only if it is added."""
        return self._by_filter.get(nodes) or FilterGroup(nodes, self._index)

    def add(self, group: FilterGroup) -> None:
        if group.nodes not in self._by_filter:
            self._by_filter[group.nodes], self._table = group, None

    def drop_if_unused(self, group: FilterGroup) -> None:
        if not (group.by_profile or group.local):
            del self._by_filter[group.nodes]
            self._table = None

    def select_again(self, labels: Collection[str] | None) -> None:
        """A node has changed these labels. None is for a node that came or went."""
        for group in self:
            if labels is None or not group.keys.isdisjoint(labels):
                vars(group).pop("selected", None)
                self._table = None

    def selecting(self, node: Bits) -> list[FilterGroup]:
        """The table has a row of bits for each pool, so a node's are found with no Python loop."""
        if not node & self._index.everyone:
            return []
        row = self._index.width // 8 + 1
        if self._table is None:
            self._table = list(self), b"".join(p.selected.to_bytes(row, "little") for p in self)
        (groups, table), (byte, place) = self._table, divmod(node.bit_length() - 1, 8)
        return list(itertools.compress(groups, table[byte::row].translate(_ONLY_BIT[place])))
