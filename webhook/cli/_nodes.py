"""Picking nodes on the command line, as kubectl lets one."""

import re
from collections.abc import Sequence

from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Node
from webhook._rules.messages import node_phrase
from webhook._rules.selectors import Selector
from webhook.cli._options import NODE_WORDS, SELECTOR, option
from webhook.cli._source import InputError

_NODE_PREFIX = re.compile(f"^({'|'.join(NODE_WORDS)})/")

node_selector = option(
    "--selector", "-l", type=SELECTOR, help="The nodes with these labels, instead of names."
)


def node_names(words: Sequence[str], selector: Selector | None) -> list[str]:
    """The names among `words`. Call it before the cluster is read, so that bad usage costs none."""
    names = [_NODE_PREFIX.sub("", word) for word in words]
    # As in `kubectl taint nodes NAME`. A node that is itself called "node" is `node/node`.
    if words and words[0] in NODE_WORDS and (names[1:] or selector is not None):
        del names[0]
    if bool(names) == (selector is not None):
        raise InputError("name the nodes, or select them with -l, but not both")
    return names


def choose_nodes(
    snapshot: Snapshot, names: Sequence[str], selector: Selector | None
) -> dict[str, Node]:
    if selector is not None:
        names = [name for name, node in snapshot.nodes.items() if selector.matches(node.labels)]
        if not names:  # a typo must not pass for a safe change
            raise InputError("no node matches the selector")
    for name in names:
        if name not in snapshot.nodes:
            raise InputError(f"{node_phrase(name)} not found")
    return {name: snapshot.nodes[name] for name in names}
