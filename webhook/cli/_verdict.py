"""Showing the judgement of a change, for the commands that ask what if."""

from collections.abc import Mapping, Sequence

from webhook._engine.judgement import Judgement
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Key
from webhook._rules.risk import Effect, State
from webhook._rules.text import counted, first_few
from webhook.cli._output import Row, print_data, print_table, say, warn
from webhook.cli._source import InputError, Source

BREACH = 1
_SAFE_ROWS = 10
_RESULTS = {
    State.OK: "ok",
    State.EMPTY: "no eligible nodes",
    State.UNREADY: "no ready endpoints",
    State.BELOW_MINIMUM: "below its minimum",
}

_Changes = Sequence[tuple[Key, Effect]]


def doubt_about(source: Source, snapshot: Snapshot, unjudged: Mapping[Key, str]) -> str | None:
    """Why finding no breach would not show that there is none."""
    if (missing := source.missing_from(snapshot)) or not unjudged:
        return missing
    first, *others = sorted(unjudged)
    rest = f"; nor can {first_few(map(str, others), len(others), 200)}" if others else ""
    return f"Service {first} cannot be judged: {unjudged[first]}{rest}"


def refuse_to_guess(source: Source, snapshot: Snapshot, judgement: Judgement) -> None:
    """A script takes exit code 0 for leave to go ahead, and reads no warning."""
    doubt = doubt_about(source, snapshot, judgement.unjudged())
    if doubt and judgement.breaches:
        warn(f"there may be more to this: {doubt}")
    elif doubt:
        raise InputError(f"cannot tell whether this is safe: {doubt}")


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
