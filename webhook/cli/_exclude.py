"""`nodeward exclude` and `include`."""

import math
import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from webhook._engine.drains import Drains
from webhook._engine.judgement import Change, Judgement
from webhook._model import names
from webhook._model.errors import InputError
from webhook._ops.source import Source, choose_nodes
from webhook._rules.leaving import is_leaving
from webhook._rules.messages import node_phrase
from webhook._rules.reasons import has_false_exclude_label
from webhook._rules.selectors import Selector
from webhook._rules.text import counted, first_few, quoted
from webhook.cli._options import given, option, traffic_delay
from webhook.cli._output import say, warn
from webhook.cli._source import cluster_flags, node_arguments, node_names
from webhook.cli._verdict import BREACH, show

if TYPE_CHECKING:
    from webhook._kube.client import Client


@click.command()
@option("--force", is_flag=True, help="Go ahead even if it is a breach, or cannot be judged.")
@node_arguments
@traffic_delay
@cluster_flags
def exclude(
    source: Source,
    words: tuple[str, ...],
    selector: Selector | None,
    traffic_delay: float,
    force: bool,
) -> int:
    """Take nodes out of load balancers, and wait until traffic has moved.

    Exits 1 and changes nothing if that would be a breach. It needs no nodeward in the cluster.
    """
    wanted = node_names(words, selector)
    snapshot = source.load(whole_cluster=True)
    before = choose_nodes(snapshot, wanted, selector)
    if kept_in := next(filter(has_false_exclude_label, before.values()), None):
        raise InputError(
            f"someone has set {names.EXCLUDE_LABEL} to false on {node_phrase(kept_in.name)}:"
            " remove that label first"
        )
    label = {names.EXCLUDE_LABEL: names.MANUAL_VALUE}
    after = {name: replace(node, labels={**node.labels, **label}) for name, node in before.items()}
    judgement = Judgement(snapshot, Change(before, after))
    if not force:
        source.refuse_to_guess(snapshot, judgement)
    if judgement.breaches:
        show(judgement, len(before), None)
        if not force:
            say("Nothing was changed. --force goes ahead anyway.")
            return BREACH
    _set_labels(source, before, out=True)
    drains = Drains(snapshot=snapshot, enforce=False, settling=None)
    if staying := drains.unheeding(sum(map(snapshot.index.bit, before))):
        listed = first_few(map(str, staying), len(staying), 200)
        warn(f"the label does not move the traffic of {counted(len(staying), 'Service')}: {listed}")
    # Also when the label was there already: nothing says for how long it has been.
    _wait_for_load_balancers(source, traffic_delay)
    return 0


@click.command()
@node_arguments
@traffic_delay
@cluster_flags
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
    if _set_labels(source, nodes, out=False):
        _wait_for_load_balancers(source, traffic_delay)


def _set_labels(source: Source, nodes: Iterable[str], *, out: bool) -> bool:
    """Set or remove our label on each node. Returns whether load balancers have work to do."""
    from webhook._ops.exclusion import set_label
    from webhook._runtime.exclude_label import Owner

    async def work(client: "Client") -> bool:
        changed = False
        for name in nodes:
            found = await set_label(client, name, Owner.MANUAL if out else None)
            if found not in (None, *Owner):
                label = f"{names.EXCLUDE_LABEL}={quoted(found or '')}"
                say(f"node/{name} unchanged: its label {label} is not nodeward's")
            elif out or found:
                changed = True
                say(f"node/{name} {'excluded' if out else 'included'}")
            else:
                say(f"node/{name} unchanged: it was not excluded")
        return changed

    return source.run(work)


def _wait_for_load_balancers(source: Source, seconds: float) -> None:
    """Unless the flag was given, the delay is the server's."""
    if not given("--traffic-delay") and source.published:
        seconds = source.published.traffic_delay
    if not seconds:
        return
    steps = math.ceil(seconds)
    label = f"waiting {seconds:g}s for load balancers to follow"
    with click.progressbar(range(steps), label=label, width=20, file=sys.stderr) as progress:
        for _ in progress:
            time.sleep(seconds / steps)
