"""The node index as it would be with some nodes in another state. The index is not touched."""

from collections.abc import Collection, Mapping

from webhook._engine.filter_groups import Pool
from webhook._engine.nodes import GONE, Bits, Standing, with_bit
from webhook._engine.snapshot import Snapshot, changed_labels
from webhook._model.objects import Node
from webhook._rules.reasons import Marks

# Nodes to see in place of the stored ones. None is a node that is gone.
Overlay = Mapping[str, Node | None]


class Scene:
    def __init__(self, snapshot: Snapshot, overlay: Overlay, bits: Mapping[str, Bits]) -> None:
        """`bits` has a bit for each node of the overlay, even one that the index lacks."""
        self._index = snapshot.index
        self._standings: list[tuple[Bits, Standing]] = []
        # A node's bit, its labels, and the keys that differ from the stored ones (None is all).
        self.relabelled: list[tuple[Bits, Mapping[str, str], Collection[str] | None]] = []
        self._entrances: dict[Marks, Bits] = {}
        self.gone: Bits = 0
        available = self._index.available
        for name, node in overlay.items():
            bit = bits[name]
            if node is None:
                self.gone |= bit
                continue
            standing, stored = snapshot.standing(node), snapshot.nodes.get(name)
            known = self._index.standings.get(name, GONE)
            if standing.available != known.available:
                available ^= bit
            if standing.alive != known.alive or standing.marks != known.marks:
                self._standings.append((bit, standing))
            keys = changed_labels(stored, node) if stored else None
            if keys is None or keys:
                self.relabelled.append((bit, node.labels, keys))
        self.available = available & ~self.gone if self.gone else available

    def selected(self, pool: Pool) -> Bits:
        selected = pool.selected
        for bit, labels, keys in self.relabelled:
            if keys is None or not pool.keys.isdisjoint(keys):
                selected = with_bit(selected, bit, pool.nodes.matches(labels))
        return selected

    def entrances(self, drops: Marks) -> Bits:
        """The live nodes that a load balancer keeps, if it drops those with these marks."""
        if (found := self._entrances.get(drops)) is None:
            found = self._index.entrances(drops)
            for bit, standing in self._standings:
                found = with_bit(found, bit, standing.alive and drops.isdisjoint(standing.marks))
            self._entrances[drops] = found = found & ~self.gone if self.gone else found
        return found
