"""`nodeward explain node/NAME`."""

from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from webhook._engine.judgement import Change, Judgement
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Key, Node
from webhook._rules.findings import by_name, false_exclude_label
from webhook._rules.reasons import describe, has_false_exclude_label
from webhook._rules.risk import Effect
from webhook._rules.selectors import Selector
from webhook._rules.text import counted
from webhook.cli._folding import folded
from webhook.cli._output import Row, print_data, print_table, say


class _Role(NamedTuple):
    rank: int
    words: str
    colour: str | None


_ALONE = _Role(0, "its only node", "red")
_ONLY_HOST = _Role(1, "the only host of its Pods", "red")
_NEEDED = _Role(2, "needed for its minimum", "yellow")
_ONE_OF_SEVERAL = _Role(3, "one of several", None)

_Effects = list[tuple[Key, Effect]]


def explain_node(snapshot: Snapshot, node: Node, listed: Selector, output: str | None) -> None:
    def effects(new: Node | None) -> _Effects:
        found = by_name(Judgement(snapshot, Change.of_node(node, new)).effects)
        return [pair for pair in found if listed.matches(snapshot.services[pair[0]].service.labels)]

    # A Service depends on the node if deleting the node would change one of its sets.
    dependants = sorted(effects(None), key=lambda pair: (_role(pair[1]), pair[1].before.eligible))
    restored = effects(replace(node, unschedulable=False))
    served = {key for key, _ in dependants if node.name in snapshot.sets(key).serving}
    reasons = snapshot.node_reasons(node)
    notes = [false_exclude_label(node.name)] if has_false_exclude_label(node) else []

    if output in ("json", "yaml"):
        data = {
            "name": node.name,
            "eligible": not reasons,
            "serving": bool(served),
            "reasons": [reason.value for reason in reasons],
            "notes": notes,
            "services": [
                {
                    **key._asdict(),
                    "eligible": effect.before.eligible,
                    "alone": _role(effect) is _ALONE,
                    "serving": effect.before.serving,
                    "servedByThisNode": key in served,
                }
                for key, effect in dependants
            ],
            "restoredByUncordon": [key._asdict() for key, _ in restored],
        }
        print_data(data, output)
        return

    say(f"Node:      {node.name}")
    say(f"Eligible:  {'no' if reasons else 'yes'}", "yellow" if reasons else "green")
    for reason in reasons:
        say(f"Reason:    {reason}: it {describe(reason, node, snapshot.rules)}")
    for note in notes:
        say(f"Note:      {note}")
    say(f"Serving:   {counted(len(served), 'Service')}")
    say(f"Used by:   {counted(len(dependants), 'Service')}")
    _print_dependants(dependants, output)
    _print_restored(restored, output)


def _role(effect: Effect) -> _Role:
    before, after = effect.before, effect.after
    if (before.serving, after.serving) == (1, 0) or (effect.loses_node and before.eligible == 1):
        return _ALONE
    if before.serving and not after.serving:
        return _ONLY_HOST
    return _NEEDED if effect.breach else _ONE_OF_SEVERAL


def _print_dependants(dependants: _Effects, output: str | None) -> None:
    rows = []
    for role, pairs in groupby(dependants, key=lambda pair: _role(pair[1])):
        group = [
            Row(
                [key, e.before.eligible, e.minimum.nodes, role.words, e.before.serving], role.colour
            )
            for key, e in pairs
        ]
        rows += folded(group, ["", "", role.words, ""], output)
    if rows:
        say()
        print_table(["SERVICE", "ELIGIBLE", "MIN", "THIS NODE IS", "SERVING"], rows)


def _print_restored(restored: _Effects, output: str | None) -> None:
    if restored:
        say()
        services = counted(len(restored), "Service")
        say(f"An uncordon would restore it to the eligible nodes of {services}:")
        rows = [
            Row([key, e.before.eligible, e.after.eligible, e.minimum.nodes]) for key, e in restored
        ]
        print_table(["SERVICE", "BEFORE", "AFTER", "MIN"], folded(rows, ["", "", ""], output))
