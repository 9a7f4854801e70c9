"""`nodeward simulate`."""

import re
from collections.abc import Callable, Sequence

import click
from msgspec.structs import replace

from webhook._engine.impact import impact
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Key, Node, Tier
from webhook._rules.findings import node_phrase
from webhook._rules.risk import Effect
from webhook._rules.selectors import Selector, SelectorError, label_key, label_value
from webhook._rules.text import counted, quoted
from webhook.cli._options import NODE_WORDS, SELECTOR, option
from webhook.cli._output import Row, print_data, print_table, say
from webhook.cli._source import InputError, Source, source_flags

BREACH = 1
_SAFE_ROWS = 10
_NODE_PREFIX = re.compile(f"^({'|'.join(NODE_WORDS)})/")
_TAINT = re.compile(r"(?P<key>[^=:]+)(=(?P<value>[^:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)")

Edit = Callable[[Node], Node | None]
_PLAIN_ACTIONS: dict[str, Edit] = {
    "cordon": lambda node: replace(node, unschedulable=True),
    "uncordon": lambda node: replace(node, unschedulable=False),
    "drain": lambda node: replace(node, unschedulable=True),
    "delete": lambda node: None,
}


@click.command()
@click.argument("action", type=click.Choice([*_PLAIN_ACTIONS, "taint", "label"]), metavar="ACTION")
@click.argument("words", nargs=-1, metavar="[NODE]... [CHANGE]...")
@option("--selector", "-l", type=SELECTOR, help="The nodes with these labels, instead of names.")
@source_flags
def simulate(
    source: Source,
    action: str,
    words: tuple[str, ...],
    selector: Selector | None,
    output: str | None,
) -> int:
    """Show what a change to some nodes would do, all at once.

    \b
    simulate cordon|uncordon|drain|delete NODE...
    simulate taint NODE... KEY[=VALUE]:EFFECT|KEY-
    simulate label NODE... KEY=VALUE|KEY-

    Looks at all namespaces, unless -n is given. Exits 0 if the change is safe, 1 if it is a breach
    of some Service's minimum, and 2 on bad usage or input.
    """
    names, edit = _parse(action, words)
    # As in `kubectl taint nodes NAME`. A node that is itself called "node" is `node/node`.
    if words and words[0] in NODE_WORDS and (names[1:] or selector is not None):
        del names[0]
    if bool(names) == (selector is not None):
        raise InputError("name the nodes, or select them with -l, but not both")
    snapshot = source.load(whole_cluster=True)
    before = _choose(snapshot, names, selector)
    after = {name: edit(node) for name, node in before.items()}
    effects = impact(snapshot, before, after, drained=action == "drain")
    changes = sorted(((key, e) for e in effects for key in e.services), key=_worst_first)
    breach = any(effect.breach for effect in effects)
    if not breach and (missing := _missing(source, snapshot)):
        raise InputError(f"cannot tell whether this is safe: {missing}")

    if output in ("json", "yaml"):
        items = [
            {
                "namespace": key.namespace,
                "name": key.name,
                "before": e.before.eligible,
                "after": e.after.eligible,
            }
            for key, e in changes
        ]
        print_data({"items": items}, output)
    else:
        _print(changes, len(before), wide=output == "wide")
    return BREACH if breach else 0


def _missing(source: Source, snapshot: Snapshot) -> str | None:
    """A script takes exit code 0 for leave to go ahead, and reads no warning."""
    views = snapshot.services.values()
    if not views:
        namespace = source.narrowed_to(whole_cluster=True)
        return "there are no Services" + (f" in namespace {namespace}" if namespace else "")
    if source.files and not snapshot.slices and any(view.policy.local for view in views):
        return "Local Services need their EndpointSlices"
    return None


def _parse(action: str, words: Sequence[str]) -> tuple[list[str], Edit]:
    # A node's name has no "=" or ":", and does not end in "-".
    changes = [word for word in words if word.endswith("-") or "=" in word or ":" in word]
    names = [_NODE_PREFIX.sub("", word) for word in words if word not in changes]
    if action in _PLAIN_ACTIONS:
        if changes:
            raise InputError(f"{quoted(changes[0])} is not a node's name")
        return names, _PLAIN_ACTIONS[action]
    if not changes:
        form = "KEY=VALUE" if action == "label" else "KEY[=VALUE]:EFFECT"
        raise InputError(f"say which {action}: {form}, or KEY- to remove one")
    try:
        return names, _relabel(changes) if action == "label" else _retaint(changes)
    except SelectorError as error:
        raise InputError(str(error)) from None


def _relabel(changes: Sequence[str]) -> Edit:
    added, removed = {}, set()
    for change in changes:
        key, equals, value = change.partition("=")
        if equals:
            added[label_key(key)] = label_value(value)
        else:
            removed.add(label_key(key.removesuffix("-")))
    return lambda node: replace(
        node, labels={k: v for k, v in node.labels.items() if k not in removed} | added
    )


def _retaint(changes: Sequence[str]) -> Edit:
    added, removed = set(), set()
    for change in changes:
        if change.endswith("-"):
            removed.add(label_key(re.split("[=:]", change[:-1])[0]))
        elif match := _TAINT.fullmatch(change):
            label_value(match["value"] or "")
            added.add(label_key(match["key"]))
        else:
            raise InputError(
                f"{quoted(change)} is not KEY[=VALUE]:NoSchedule, PreferNoSchedule or NoExecute"
            )
    return lambda node: replace(node, taints=node.taints - removed | added)


def _choose(snapshot: Snapshot, names: Sequence[str], selector: Selector | None) -> dict[str, Node]:
    if selector is not None:
        names = [name for name, node in snapshot.nodes.items() if selector.matches(node.labels)]
        if not names:  # a typo must not pass for a safe change
            raise InputError("no node matches the selector")
    for name in names:
        if name not in snapshot.nodes:
            raise InputError(f"{node_phrase(name)} not found")
    return {name: snapshot.nodes[name] for name in names}


def _worst_first(change: tuple[Key, Effect]) -> tuple[object, ...]:
    key, effect = change
    return not effect.breach, effect.after.eligible, key


def _print(changes: Sequence[tuple[Key, Effect]], nodes: int, *, wide: bool) -> None:
    breaches = sum(effect.breach for _, effect in changes)
    shown = changes if wide else changes[: breaches + _SAFE_ROWS]
    rows = [
        Row(
            [key, e.before.eligible, e.after.eligible, e.minimum.nodes, _result(e)],
            "red" if e.breach else None,
        )
        for key, e in shown
    ]
    if len(shown) < len(changes):
        rows.append(Row([f"... and {len(changes) - len(shown)} more", "", "", "", "no breach"]))
    if rows:
        print_table(["SERVICE", "BEFORE", "AFTER", "MIN", "RESULT"], rows)
        say()
    summary = f"changing {counted(nodes, 'node')} affects {counted(len(changes), 'Service')}"
    if breaches:
        say(f"Breach: {summary} and puts {breaches} at risk.", "red")
    else:
        say(f"Safe: {summary}.", "green")


def _result(effect: Effect) -> str:
    if not effect.after.eligible:
        return "no eligible nodes"
    if effect.after.tier is not Tier.READY:
        return "no ready endpoints"
    return "below its minimum" if effect.minimum.at_risk(effect.after) else "ok"
