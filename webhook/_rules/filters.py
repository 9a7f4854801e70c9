"""Node filters: which nodes a Service may use, by their labels."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from webhook._rules.selectors import Requirement, Selector

Dialect = Callable[[str], list[Requirement]]


class NodeFilter(NamedTuple):
    """Picks a node that matches any of its selectors. With no selector, it picks none.

    Filters that differ only in spelling or order are equal, so their Services share a node set.
    """

    selectors: frozenset[Selector]

    @classmethod
    def any_of(cls, selectors: Iterable[Selector]) -> "NodeFilter":
        choices = frozenset(selectors)
        return EVERY_NODE if Selector() in choices else cls(choices)

    @property
    def keys(self) -> frozenset[str]:
        """The labels that it looks at."""
        return frozenset(key for selector in self.selectors for key in selector.constraints)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return any(selector.matches(labels) for selector in self.selectors)

    def narrowed(self, selector: Selector) -> "NodeFilter":
        """The nodes that match `selector` as well."""
        return _narrow(self, selector) if selector.constraints else self

    def ignoring(self, key: str) -> "NodeFilter":
        """The nodes that would match if they did not have this label."""
        return NodeFilter.any_of(
            Selector(pair for pair in selector.constraints.items() if pair[0] != key)
            for selector in self.selectors
            if key not in selector.constraints or not selector.constraints[key].required
        )


EVERY_NODE = NodeFilter(frozenset({Selector()}))


# Many Services share a few selectors, and one write is read by two reviews and a watch.
@functools.lru_cache(maxsize=256)
def parse_selector(dialect: Dialect, text: str) -> Selector:
    return Selector(dialect(text))


@functools.lru_cache(maxsize=256)
def _narrow(nodes: NodeFilter, selector: Selector) -> NodeFilter:
    return NodeFilter.any_of(
        Selector([*each.constraints.items(), *selector.constraints.items()])
        for each in nodes.selectors
    )
