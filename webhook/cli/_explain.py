"""`nodeward explain`."""

import click

from webhook._rules.selectors import Selector
from webhook.cli._explain_node import explain_nodes
from webhook.cli._explain_service import explain_service
from webhook.cli._names import complete_objects
from webhook.cli._nodes import node_names
from webhook.cli._options import NODE_WORDS, SELECTOR, SERVICE_WORDS, option
from webhook.cli._source import InputError, Source, source_flags


@click.command()
@click.argument(
    "what", nargs=-1, metavar="service/NAME | node/NAME...", shell_complete=complete_objects
)
@option(
    "--selector", "-l", type=SELECTOR, help="List only the nodes, or Services, with these labels."
)
@source_flags
def explain(
    source: Source, what: tuple[str, ...], selector: Selector | None, output: str | None
) -> None:
    """Say why nodes are in or out of a Service, or what needs some nodes.

    A node is looked at across all namespaces, unless -n is given. Large groups are folded, unless
    -o wide is given.
    """
    listed = selector or Selector()
    kind, _, name = "/".join(what).partition("/")
    if name and kind.lower() in SERVICE_WORDS:
        explain_service(source.load(whole_cluster="/" in name), name, listed, output)
    elif name and kind.lower() in NODE_WORDS:
        words = [kind.lower() + what[0].removeprefix(kind), *what[1:]]
        explain_nodes(source, node_names(words, None), listed, output)
    else:
        raise InputError("say what to explain: service/NAME or node/NAME")
