"""`nodeward include`."""

import click

from webhook._rules.leaving import is_leaving
from webhook._rules.messages import node_phrase
from webhook._rules.selectors import Selector
from webhook.cli._nodes import choose_nodes, node_names
from webhook.cli._output import warn
from webhook.cli._source import Source
from webhook.cli._switching import switch, switch_flags, wait_for_load_balancers


@click.command()
@switch_flags
def include(
    source: Source, words: tuple[str, ...], selector: Selector | None, traffic_delay: float
) -> None:
    """Put nodes back into load balancers, and wait until traffic has moved.

    It removes the exclude label only where nodeward has set it.
    """
    wanted = node_names(words, selector)
    snapshot = source.load(whole_cluster=True)
    nodes = choose_nodes(snapshot, wanted, selector)
    for node in nodes.values():
        if is_leaving(node, snapshot.rules):
            warn(f"{node_phrase(node.name)} is still leaving, so the guard may exclude it again")
    if switch(source, nodes, out=False):
        wait_for_load_balancers(source, traffic_delay)
