"""Shows the node index with some nodes changed or gone, so that a change can be tried out."""

from collections.abc import Collection, Mapping

from webhook._engine.filter_groups import FilterGroup
from webhook._engine.nodes import Bits, NodeState, with_bit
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
        self._relabelled: list[tuple[Bits, Mapping[str, str], Collection[str] | None]] = []
        self._targets: dict[Marks, Bits] = {}
        self.gone: Bits = 0
        self.available = self._index.available
        for name, node in overlay.items():
            bit, state, stored = bits[name], snapshot.node_state(node), snapshot.nodes.get(name)
            self._states.append((bit, state))
            self.available = with_bit(self.available, bit, state.available)
            if node is None:
                self.gone |= bit
            elif (keys := changed_labels(stored, node) if stored else None) is None or keys:
                self._relabelled.append((bit, node.labels, keys))

    def selected(self, group: FilterGroup) -> Bits:
        selected = group.selected
        for bit, labels, keys in self._relabelled:
            if keys is None or not group.keys.isdisjoint(keys):
                selected = with_bit(selected, bit, group.nodes.matches(labels))
        return selected

    def targets(self, drops: Marks) -> Bits:
        """The live nodes that a load balancer keeps, if it drops those with these marks."""
        if drops not in self._targets:
            found = self._index.targets(drops)
            for bit, state in self._states:
                found = with_bit(found, bit, state.alive and drops.isdisjoint(state.marks))
            self._targets[drops] = found
        return self._targets[drops]
