"""Taking a node out of load balancers by hand, and putting it back. No server is involved."""

from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.structs import replace

from webhook._engine.drains import Drains
from webhook._engine.judgement import Change, Judgement
from webhook._engine.snapshot import Snapshot
from webhook._kube.client import MERGE_PATCH, Client
from webhook._kube.errors import ConflictError
from webhook._model import names
from webhook._model.errors import InputError
from webhook._model.objects import Key, Node
from webhook._model.resources import NODES
from webhook._model.wire import NODE
from webhook._rules.messages import node_phrase
from webhook._rules.reasons import has_false_exclude_label
from webhook._rules.text import quoted
from webhook._runtime.exclude_label import Owner

_ATTEMPTS = 5  # a heartbeat may get in between the read and the write


def judge(snapshot: Snapshot, nodes: Mapping[str, Node]) -> Judgement:
    """What excluding these nodes would do."""
    if kept_in := next(filter(has_false_exclude_label, nodes.values()), None):
        raise InputError(
            f"someone has set {names.EXCLUDE_LABEL} to false on {node_phrase(kept_in.name)}:"
            " remove that label first"
        )
    label = {names.EXCLUDE_LABEL: names.MANUAL_VALUE}
    after = {name: replace(node, labels={**node.labels, **label}) for name, node in nodes.items()}
    return Judgement(snapshot, Change(nodes, after))


def unmoved_services(snapshot: Snapshot, nodes: Iterable[str]) -> Collection[Key]:
    """The Services on these nodes whose load balancers ignore the label."""
    drains = Drains(snapshot=snapshot, enforce=False, settling=None)
    return drains.unheeding(sum(map(snapshot.index.bit, nodes)))


async def set_labels(
    client: Client, nodes: Iterable[str], value: Owner | None, report: Callable[[str], None]
) -> bool:
    """Set or remove our label on each node. Returns whether load balancers have work to do."""
    changed = False
    for name in nodes:
        found = await set_label(client, name, value)
        if found not in (None, *Owner):
            label = f"{names.EXCLUDE_LABEL}={quoted(found or '')}"
            report(f"node/{name} unchanged: its label {label} is not nodeward's")
        elif value or found:
            changed = True
            report(f"node/{name} {'excluded' if value else 'included'}")
        else:
            report(f"node/{name} unchanged: it was not excluded")
    return changed


async def set_label(client: Client, name: str, value: Owner | None) -> str | None:
    """Set or remove the exclude label, unless it is another's. Returns the value that it had."""
    path = NODES.path(name=name)
    for attempts_left in reversed(range(_ATTEMPTS)):
        node = NODE.read((await client.request("GET", path)).body)
        found = node.labels.get(names.EXCLUDE_LABEL)
        if found == value or found not in (None, *Owner):
            break
        metadata = {"resourceVersion": node.version, "labels": {names.EXCLUDE_LABEL: value}}
        try:
            await client.request("PATCH", path, {"metadata": metadata}, content_type=MERGE_PATCH)
            break
        except ConflictError:
            if not attempts_left:
                raise
    return found
