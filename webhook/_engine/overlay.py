"""The node index as it would be with some nodes in another state. The index is not touched."""

from collections.abc import Collection, Mapping

from webhook._engine.filter_groups import FilterGroup
from webhook._engine.nodes import GONE, Bits, NodeState, with_bit
from webhook._engine.snapshot import Snapshot, changed_labels
from webhook._model.objects import Node
from webhook._rules.reasons import Marks

# Nodes to see in place of the stored ones. None is a node that is gone.
Overlay = Mapping[str, Node | None]


class OverlaidIndex:
    def __init__(self, snapshot: Snapshot, overlay: Overlay, bits: Mapping[str, Bits]) -> None:
        """`bits` has a bit for each node of the overlay, even one that the index lacks."""
        self._index = snapshot.index
        self._states: list[tuple[Bits, NodeState]] = []
        # A node's bit, its labels, and the keys that differ from the stored ones (None is all).
        self.relabelled: list[tuple[Bits, Mapping[str, str], Collection[str] | None]] = []
        self._targets: dict[Marks, Bits] = {}
        self.gone: Bits = 0
        available = self._index.available
        for name, node in overlay.items():
            bit = bits[name]
            if node is None:
                self.gone |= bit
                continue
            node_state, stored = snapshot.node_state(node), snapshot.nodes.get(name)
            known = self._index.states.get(name, GONE)
            if node_state.available != known.available:
                available ^= bit
            if node_state.alive != known.alive or node_state.marks != known.marks:
                self._states.append((bit, node_state))
            keys = changed_labels(stored, node) if stored else None
            if keys is None or keys:
                self.relabelled.append((bit, node.labels, keys))
        self.available = available & ~self.gone if self.gone else available

    def selected(self, group: FilterGroup) -> Bits:
        selected = group.selected
        for bit, labels, keys in self.relabelled:
            if keys is None or not group.keys.isdisjoint(keys):
                selected = with_bit(selected, bit, group.nodes.matches(labels))
        return selected

    def targets(self, drops: Marks) -> Bits:
        """The live nodes that a load balancer keeps, if it drops those with these marks."""
        if (found := self._targets.get(drops)) is None:
            found = self._index.targets(drops)
            for bit, node_state in self._states:
                found = with_bit(
                    found, bit, node_state.alive and drops.isdisjoint(node_state.marks)
                )
            self._targets[drops] = found = found & ~self.gone if self.gone else found
        return found
