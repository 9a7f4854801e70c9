"""Why a Service has no eligible nodes, in a sentence."""

from collections import Counter

from webhook._engine.sets import View
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Node
from webhook._rules.findings import node_phrase
from webhook._rules.reasons import Reason, describe


def why_empty(snapshot: Snapshot, view: View) -> str:
    """The commonest reason among the nodes that came closest to being eligible."""
    assert view.sets is not None
    if not snapshot.nodes:
        return "the cluster has no nodes"
    selector, ranking = view.sets.pool.selector, view.sets.ranking
    nodes = [node for node in snapshot.nodes.values() if selector.matches(node.labels)]
    if not nodes:
        return f"no node matches its node selector ({Reason.NOT_SELECTED})"
    if ranking:
        # Whatever else is true of the other nodes, only a host could have served.
        nodes = [snapshot.nodes[name] for name in ranking.tiers if name in snapshot.nodes] or nodes

    counts: Counter[Reason] = Counter()
    examples: dict[Reason, Node] = {}
    for node in sorted(nodes, key=lambda node: node.name):
        for reason in snapshot.reasons(view, node):
            counts[reason] += 1
            examples.setdefault(reason, node)
    [(reason, count)] = counts.most_common(1)
    example = examples[reason]
    cause = f"{node_phrase(example.name)} {describe(reason, example, snapshot.rules)}"
    return f"{cause} ({reason}, {count} of {len(nodes)} nodes)" if len(nodes) > 1 else cause
