"""`nodeward exclude`."""

import click
from msgspec.structs import replace

from webhook._engine.drains import Drains
from webhook._engine.judgement import Change, Judgement
from webhook._model import names
from webhook._rules.messages import node_phrase
from webhook._rules.reasons import has_false_exclude_label
from webhook._rules.selectors import Selector
from webhook._rules.text import counted, first_few
from webhook.cli._nodes import choose_nodes, node_names
from webhook.cli._options import option
from webhook.cli._output import say, warn
from webhook.cli._source import InputError, Source
from webhook.cli._switching import switch, switch_flags, wait_for_load_balancers
from webhook.cli._verdict import BREACH, refuse_to_guess, show


@click.command()
@option("--force", is_flag=True, help="Go ahead even if it is a breach, or cannot be judged.")
@switch_flags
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
        refuse_to_guess(source, snapshot, judgement)
    if judgement.breaches:
        show(judgement, len(before), None)
        if not force:
            say("Nothing was changed. --force goes ahead anyway.")
            return BREACH
    switch(source, before, out=True)
    drains = Drains(snapshot=snapshot, enforce=False, settling=None)
    if staying := drains.unheeding(sum(map(snapshot.index.bit, before))):
        listed = first_few(map(str, staying), len(staying), 200)
        warn(f"the label does not move the traffic of {counted(len(staying), 'Service')}: {listed}")
    # Also when the label was there already: nothing says for how long it has been.
    wait_for_load_balancers(source, traffic_delay)
    return 0
