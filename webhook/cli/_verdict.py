"""Prints what a change to nodes would do to each Service."""

from collections.abc import Sequence

from webhook._engine.judgement import Judgement
from webhook._model.objects import Key
from webhook._rules.risk import Effect, State
from webhook._rules.text import counted
from webhook.cli._output import Row, print_data, print_table, say

BREACH = 1
_SAFE_ROWS = 10
_RESULTS = {
    State.OK: "ok",
    State.EMPTY: "no eligible nodes",
    State.UNREADY: "no ready endpoints",
    State.BELOW_MINIMUM: "below its minimum",
}

_Changes = Sequence[tuple[Key, Effect]]


def show(judgement: Judgement, nodes: int, output: str | None, *, assuming: str = "") -> None:
    """A change is not called safe if that takes `assuming` something."""
    changes = sorted(((key, e) for e in judgement.effects for key in e.services), key=_worst_first)
    if output in ("json", "yaml"):
        print_data({"items": [_item(key, effect) for key, effect in changes]}, output)
    else:
        _print(changes, nodes, assuming, wide=output == "wide")


def _worst_first(change: tuple[Key, Effect]) -> tuple[object, ...]:
    key, effect = change
    return not effect.breach, not effect.minimum.is_outage(effect.after), effect.after.eligible, key


def _item(key: Key, effect: Effect) -> dict[str, object]:
    return {
        "namespace": key.namespace,
        "name": key.name,
        "before": effect.before.eligible,
        "after": effect.after.eligible,
        "servingBefore": effect.before.serving,
        "servingAfter": effect.after.serving,
        "breach": effect.breach,
        "state": effect.minimum.state(effect.after).value,
    }


def _print(changes: _Changes, nodes: int, assuming: str, *, wide: bool) -> None:
    breaches = [effect for _, effect in changes if effect.breach]
    shown = changes if wide else changes[: len(breaches) + _SAFE_ROWS]
    rows = [_row(key, effect) for key, effect in shown]
    if len(shown) < len(changes):
        rows.append(Row([f"... and {len(changes) - len(shown)} more", "", "", "", "no breach", ""]))
    if rows:
        print_table(["SERVICE", "BEFORE", "AFTER", "MIN", "RESULT", "SERVING"], rows)
        say()
    summary = f"changing {counted(nodes, 'node')} affects {counted(len(changes), 'Service')}"
    if not breaches:
        verdict = f"No breach, if {assuming}" if assuming else "Safe"
        say(f"{verdict}: {summary}.", "yellow" if assuming else "green")
        return
    say(f"Breach: {summary} and puts {len(breaches)} at risk.", "red")
    if all(effect.after.serving >= effect.minimum.nodes for effect in breaches):
        say("Enough nodes would go on serving for now: it is the eligible nodes that fall short.")


def _row(key: Key, effect: Effect) -> Row:
    before, after, minimum = effect.before, effect.after, effect.minimum
    result = "no serving nodes" if minimum.is_outage(after) else _RESULTS[minimum.state(after)]
    serving = f"{before.serving}->{after.serving}"
    cells = [key, before.eligible, after.eligible, minimum.nodes, result, serving]
    return Row(cells, "red" if effect.breach else None)
