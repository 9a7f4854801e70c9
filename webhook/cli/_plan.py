"""`nodeward plan`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import click

from webhook._engine.waves import Upgrade, plan_upgrade
from webhook._model.errors import InputError
from webhook._model.objects import Key
from webhook._ops.source import Source, choose_nodes
from webhook._rules.selectors import Selector
from webhook._rules.text import counted, first_few, quoted
from webhook.cli._options import option, parsed_by
from webhook.cli._output import Row, note, print_data, print_table, say
from webhook.cli._source import node_arguments, node_names, source_flags, waive_flag
from webhook.cli._verdict import BREACH

_ASSUMPTION = "each wave is back, with its Pods, before the next is drained"


class _Amount(NamedTuple):
    number: int
    percent: bool

    def of(self, total: int) -> int:
        """A percentage is rounded down, as for a Deployment, but never to nothing."""
        return max(total * self.number // 100, 1) if self.percent else self.number


def _amount(text: str) -> _Amount:
    match = re.fullmatch(r"([0-9]{1,9})(%?)", text.strip())
    if not match or not int(match[1]) or (match[2] and int(match[1]) > 100):
        raise ValueError(f"{quoted(text)} is not a number from 1 up, or a percentage such as 25%")
    return _Amount(int(match[1]), bool(match[2]))


@click.command()
@node_arguments
@option(
    "--max-unavailable",
    type=parsed_by("n|n%", _amount),
    help="Most nodes in a wave, or a percentage of those given. Otherwise there is no limit.",
)
@waive_flag
@source_flags
def plan(
    source: Source,
    words: tuple[str, ...],
    selector: Selector | None,
    max_unavailable: _Amount | None,
    waived: tuple[Key, ...],
    output: str | None,
) -> int:
    """Split nodes into few waves, each of which is safe to drain at once.

    Looks at all namespaces, unless -n is given. Exits 0 if every node is in a wave, 1 if some
    cannot go even alone, and 2 if it cannot tell or on bad usage or input.
    """
    names = node_names(words, selector)
    snapshot = source.load(whole_cluster=True)
    source.waive(snapshot, waived)
    nodes = choose_nodes(snapshot, names, selector)
    most = max_unavailable.of(len(nodes)) if max_unavailable else len(nodes)
    upgrade = plan_upgrade(snapshot, nodes, most)
    if doubt := source.doubt(snapshot, upgrade.unjudged):
        raise InputError(f"cannot tell which waves are safe: {doubt}")

    if output in ("json", "yaml"):
        print_data(_data(upgrade), output)
        note(f"this assumes that {_ASSUMPTION}")
    else:
        _print(upgrade, wide=output == "wide")
    return BREACH if upgrade.blocked else 0


def _data(upgrade: Upgrade) -> dict[str, object]:
    return {
        "waves": [{"nodes": wave} for wave in upgrade.waves],
        "blocked": [
            {"node": node, "services": list(map(str, needs)), "remedy": _remedy(needs, wide=False)}
            for node, needs in upgrade.blocked.items()
        ],
    }


def _print(upgrade: Upgrade, *, wide: bool) -> None:
    waves, blocked = upgrade.waves, upgrade.blocked
    if waves:
        rows = (Row([n, len(wave), " ".join(wave)]) for n, wave in enumerate(waves, start=1))
        print_table(["WAVE", "SIZE", "NODES"], rows)
        say()
    if blocked:
        rows = (Row([node, _remedy(needs, wide=wide)], "red") for node, needs in blocked.items())
        print_table(["BLOCKED", "TO FREE IT"], rows)
        say()
    if waves:
        planned = f"{counted(sum(map(len, waves)), 'node')} in {counted(len(waves), 'wave')}"
        say(f"{planned}, assuming that {_ASSUMPTION}.", None if blocked else "green")
    if blocked:
        say(
            f"Blocked: {counted(len(blocked), 'node')} cannot go even alone."
            " To accept the harm to a Service, pass --waive NAMESPACE/NAME.",
            "red",
        )


def _remedy(needs: Mapping[Key, str], *, wide: bool) -> str:
    by_remedy: dict[str, list[str]] = {}
    for key, remedy in needs.items():
        by_remedy.setdefault(remedy, []).append(str(key))
    return "; ".join(
        f"{remedy} for {', '.join(keys) if wide else first_few(keys, len(keys), 60)}"
        for remedy, keys in by_remedy.items()
    )
