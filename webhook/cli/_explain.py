"""`nodeward explain`."""

from collections import defaultdict
from collections.abc import Sequence

import click

from webhook._engine.impact import impact
from webhook._engine.sets import View
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import LOAD_BALANCER, Node
from webhook._rules.findings import node_phrase, shortfall
from webhook._rules.policy import cloud_selector
from webhook._rules.reasons import ENDS_MEMBERSHIP, Reason, describe, node_reasons
from webhook._rules.selectors import Selector
from webhook._rules.text import counted, first_few, quoted
from webhook.cli._options import NODE_WORDS, SELECTOR, SERVICE_WORDS, option
from webhook.cli._output import Row, print_data, print_table, say
from webhook.cli._source import InputError, Source, source_flags
from webhook.cli._status import stored_state

_FOLD_ABOVE = 8  # nodes with the same reasons, or Services in the same straits
_SHOWN_OF_FOLDED = 3
# A cloud service controller keeps cordoned and NotReady nodes on purpose. Under Local, its health
# check takes out a node with no usable endpoint.
_CLOUD_DROPS = {
    Reason.EXCLUDED_BY_LABEL,
    Reason.DELETING,
    Reason.NO_LOCAL_ENDPOINT,
    Reason.OUTRANKED_ENDPOINT,
}


@click.command()
@click.argument("what", nargs=-1, metavar="service/NAME | node/NAME")
@option(
    "--selector", "-l", type=SELECTOR, help="List only the nodes, or Services, with these labels."
)
@source_flags
def explain(
    source: Source, what: tuple[str, ...], selector: Selector | None, output: str | None
) -> None:
    """Say why nodes are in or out of a Service, or what needs a node.

    A node is looked at across all namespaces, unless -n is given. Large groups are folded, unless
    -o wide is given.
    """
    listed = selector or Selector()
    kind, _, name = "/".join(what).partition("/")
    if name and kind.lower() in SERVICE_WORDS:
        snapshot = source.load(whole_cluster="/" in name)
        _explain_service(snapshot, _find_service(snapshot, name), listed, output)
    elif name and kind.lower() in NODE_WORDS:
        snapshot = source.load(whole_cluster=True)
        if name not in snapshot.nodes:
            raise InputError(f"{node_phrase(name)} not found")
        _explain_node(snapshot, snapshot.nodes[name], listed, output)
    else:
        raise InputError("say what to explain: service/NAME or node/NAME")


def _find_service(snapshot: Snapshot, name: str) -> View:
    """By its name, or by `namespace/name` as a warning gives it."""
    found = sorted(key for key in snapshot.services if name in (key.name, str(key)))
    if not found:
        raise InputError(f"Service {quoted(name, 128)} not found; -n picks the namespace")
    if len(found) > 1:
        namespaces = first_few((key.namespace for key in found), len(found), 60)
        raise InputError(
            f"Service {quoted(name, 128)} is in several namespaces ({namespaces}); pass -n"
        )
    view = snapshot.services[found[0]]
    if view.policy.ignored:
        raise InputError(
            f"Service {found[0]} is not covered: it is ignored, by annotation or by class"
        )
    if not view.policy.covered:
        why = (
            "its load balancer goes straight to Pods"
            if view.service.type == LOAD_BALANCER
            else f"it is of type {view.service.type}"
        )
        raise InputError(f"Service {found[0]} is not covered: {why}")
    if view.sets is None:
        raise InputError(f"Service {found[0]} has no node sets while its selector is unreadable")
    return view


def _explain_service(snapshot: Snapshot, view: View, listed: Selector, output: str | None) -> None:
    assert view.sets is not None
    service, sets, minimum = view.service, view.sets, view.policy.minimum
    reasons = {
        name: snapshot.reasons(view, node)
        for name, node in sorted(snapshot.nodes.items())
        if listed.matches(node.labels)
    }
    digest = None if view.hashed is None else view.hashed.hash
    if output in ("json", "yaml"):
        nodes = [
            {
                "name": name,
                "eligible": name in sets.eligible,
                "member": name in sets.members,
                "reasons": _tokens(why),
            }
            for name, why in reasons.items()
        ]
        print_data({"hash": digest, "nodes": nodes}, output)
        return

    say(f"Service:   {service.key} ({service.type}, {'Local' if service.local else 'Cluster'})")
    members = counted(len(sets.members), "member")
    say(f"Eligible:  {len(sets.eligible)} of {members}, minimum {minimum.nodes}")
    if minimum.at_risk(sets.tally):
        say(f"At risk:   it has {shortfall(sets.tally, minimum)}", "red")
    if digest:
        say(f"Hash:      {digest} of the {view.policy.scope} set (stored: {stored_state(view)})")
    say()

    groups: defaultdict[tuple[Reason, ...], list[str]] = defaultdict(list)
    for name, why in reasons.items():
        groups[why].append(name)
    rows = []
    for why in sorted(
        groups, key=lambda why: (bool(why), not ENDS_MEMBERSHIP.isdisjoint(why), why)
    ):
        standing = "eligible" if not why else "member" if groups[why][0] in sets.members else "out"
        colour = {"eligible": "green", "member": "yellow"}.get(standing)
        shown, more = _fold(len(groups[why]), output)
        rows += [
            Row([name, standing, ",".join(why) or "-"], colour)
            for name in groups[why][:shown] + more
        ]
    print_table(["NODE", "STATE", "REASONS"], rows)

    gated = [name for name in reasons if snapshot.nodes[name].gated]
    _note(gated, "Held by the join gate until healthy")
    if service.type == LOAD_BALANCER:
        selected = cloud_selector(service).matches
        used = [
            name
            for name, why in reasons.items()
            if why and _CLOUD_DROPS.isdisjoint(why) and selected(snapshot.nodes[name].labels)
        ]
        _note(used, "Not eligible, but a cloud load balancer would still use")


def _explain_node(snapshot: Snapshot, node: Node, listed: Selector, output: str | None) -> None:
    reasons = node_reasons(node, snapshot.rules)
    dependants = sorted(
        # Alone, then a breach, then by how few would be left.
        (
            effect.before.eligible > 1,
            not effect.breach,
            effect.before.eligible,
            key,
            effect.minimum.nodes,
        )
        for effect in impact(snapshot, {node.name: node}, {node.name: None})
        for key in effect.services
        if listed.matches(snapshot.services[key].service.labels)
    )
    if output in ("json", "yaml"):
        services = [
            {
                "namespace": key.namespace,
                "name": key.name,
                "eligible": eligible,
                "alone": not shared,
            }
            for shared, _, eligible, key, _ in dependants
        ]
        print_data(
            {
                "name": node.name,
                "eligible": not reasons,
                "reasons": _tokens(reasons),
                "services": services,
            },
            output,
        )
        return

    say(f"Node:      {node.name}")
    say(f"Eligible:  {'no' if reasons else 'yes'}", "yellow" if reasons else "green")
    for reason in reasons:
        say(f"Reason:    {reason}: it {describe(reason, node, snapshot.rules)}")
    say(f"Used by:   {counted(len(dependants), 'Service')}")
    groups: defaultdict[tuple[str, str | None], list[list[object]]] = defaultdict(list)
    for shared, safe, eligible, key, minimum in dependants:
        role = (
            ("its only node", "red")
            if not shared
            else ("one of several", None)
            if safe
            else ("needed for its minimum", "yellow")
        )
        groups[role].append([key, eligible, minimum, role[0]])
    rows = []
    for (words, colour), cells in groups.items():
        shown, more = _fold(len(cells), output)
        rows += [Row(each, colour) for each in cells[:shown] + [[m, "", "", words] for m in more]]
    if rows:
        say()
        print_table(["SERVICE", "ELIGIBLE", "MIN", "THIS NODE IS"], rows)


def _fold(size: int, output: str | None) -> tuple[int, list[str]]:
    """How many of a group to show, and a label for the rest if there is a rest."""
    if size <= _FOLD_ABOVE or output == "wide":
        return size, []
    return _SHOWN_OF_FOLDED, [f"... and {size - _SHOWN_OF_FOLDED} more"]


def _note(nodes: Sequence[str], heading: str) -> None:
    if nodes:
        say()
        say(f"{heading}: {first_few(nodes, len(nodes), 50)}")


def _tokens(reasons: Sequence[Reason]) -> list[str]:
    return [reason.value for reason in reasons]
