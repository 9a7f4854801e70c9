"""What `nodeward exclude` and `nodeward include` share."""

import functools
import math
import sys
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from webhook._model import names
from webhook._model.errors import NodewardError
from webhook._rules.settings import RuleSettings
from webhook._rules.text import quoted
from webhook.cli._cluster import with_cluster
from webhook.cli._names import complete_nodes
from webhook.cli._nodes import node_selector
from webhook.cli._options import credentials, rule_flags, rules_given, traffic_delay
from webhook.cli._output import say
from webhook.cli._source import InputError, Source

if TYPE_CHECKING:
    from webhook._kube.client import Client


def switch_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds their arguments. The command gets a `source`, which is always the whole cluster."""

    @click.argument("words", nargs=-1, metavar="[NODE]...", shell_complete=complete_nodes)
    @node_selector
    @traffic_delay
    @credentials
    @rule_flags
    @functools.wraps(command)
    def with_source(
        *, kubeconfig: str | None, context: str | None, rules: RuleSettings, **others: Any
    ) -> Any:
        source = Source((), kubeconfig, context, None, False, True, rules, rules_given())
        return command(source=source, **others)

    return with_source


def switch(source: Source, nodes: Iterable[str], *, out: bool) -> bool:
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

    try:
        return with_cluster(source.kubeconfig, source.context, work)
    except NodewardError as error:  # exit code 1 would say that nothing was changed
        raise InputError(str(error)) from None


def wait_for_load_balancers(source: Source, seconds: float) -> None:
    """Unless the flag was given, the delay is the server's."""
    origin = click.get_current_context().get_parameter_source("traffic_delay")
    if origin is ParameterSource.DEFAULT and source.published:
        seconds = source.published.traffic_delay
    if not seconds:
        return
    steps = math.ceil(seconds)
    label = f"waiting {seconds:g}s for load balancers to follow"
    with click.progressbar(range(steps), label=label, width=20, file=sys.stderr) as progress:
        for _ in progress:
            time.sleep(seconds / steps)
