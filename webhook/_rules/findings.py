"""The wording of warnings, denials and Events.

The API server drops a warning that holds a newline, and cuts or drops the rest once a response
has 4,096 characters of them. Eight lines of 256 stay clear of that, with room for other webhooks.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence

from webhook._model import names
from webhook._model.objects import Key, Tier
from webhook._rules.risk import Effect, Minimum, Tally
from webhook._rules.text import counted, first_few, one_line, quoted

MAX_WARNINGS = 8
MAX_WARNING_BYTES = 256
_SPELLED_OUT = 6  # lines about single Services, which leaves two for a summary and a note
_LIST_WIDTH = 40

_FALLBACKS = {Tier.TERMINATING: "terminating", Tier.UNREADY: "unready"}


def fit(warnings: Sequence[str]) -> list[str]:
    """Warnings, worst first, cut to what the API server will pass on."""
    if len(warnings) > MAX_WARNINGS:
        shown = warnings[: MAX_WARNINGS - 1]
        warnings = [*shown, f"and {len(warnings) - len(shown)} more warnings"]
    return [one_line(warning, MAX_WARNING_BYTES) for warning in warnings]


def node_phrase(name: str) -> str:
    return f"node {quoted(name, 63)}"


def shortfall(tally: Tally, minimum: Minimum) -> str:
    """What a Service that is empty or at risk has: it follows "has" or "would have"."""
    if not tally.eligible:
        return "no eligible nodes"
    below = f"below its minimum of {minimum.nodes}"
    if tally.tier is Tier.READY:
        return f"{counted(tally.eligible, 'eligible node')}, {below}"
    fallback = f"only {_FALLBACKS[tally.tier]} endpoints, on {counted(tally.eligible, 'node')}"
    return f"{fallback}: no node with a ready one, {below}" if minimum.nodes else fallback


def node_warnings(node: str, cause: str, effects: Iterable[Effect]) -> list[str]:
    """Warnings for a change that takes `node` out of eligible sets. `cause` follows its name."""
    emptied, degraded, short, unharmed = [], [], [], []
    total = 0
    for effect in effects:
        if not effect.loses_node:
            continue
        total += len(effect.services)
        if not effect.after.eligible:
            emptied.append(effect)
        elif effect.after.tier > effect.before.tier:
            degraded.append(effect)
        elif effect.breach:
            short.append(effect)
        else:
            unharmed.append(effect)

    subject = node_phrase(node)
    lines = (
        _harms(f"{subject} {cause}", emptied, degraded, short)
        if emptied or degraded or short
        else []
    )
    if unharmed:
        # The example is the Service with the fewest nodes left.
        first = min(unharmed, key=lambda effect: (effect.after.eligible, effect.services[0]))
        example = f"{first.services[0]} {first.before.eligible} -> {first.after.eligible}"
        rest = f", and {total - 1} more" if total > 1 else ""
        lines.append(
            f"{subject} leaves the eligible nodes of {counted(total, 'Service')} ({example}{rest})"
        )
    return lines


def _harms(
    cause: str, emptied: list[Effect], degraded: list[Effect], short: list[Effect]
) -> list[str]:
    """A line for each Service while there is room, and otherwise one for all that fare alike."""
    kinds = [
        (emptied, "would have no eligible nodes", f": {cause}"),
        (degraded, "would fall back to endpoints that are not ready", ""),
        (short, "would each be below its minimum", ""),
    ]
    kinds = [kind for kind in kinds if kind[0]]
    lines: list[str] = []
    for position, (effects, fate, because) in enumerate(kinds, start=1):
        total = count_services(effects)
        if total <= _SPELLED_OUT - len(lines) - (len(kinds) - position):
            lines += [
                f"Service {key} would have {shortfall(effect.after, effect.minimum)}{because}"
                for key, effect in _by_name(effects)
            ]
        else:
            lines.append(f"{total} Services {fate} ({name_services(effects)}){because}")
    return lines


def denial(node: str, breaches: Sequence[Effect], pending: Sequence[str]) -> str:
    key, effect = next(_by_name(breaches))
    message = (
        f"Service {key} would go from {effect.before.ready} to"
        f" {counted(effect.after.ready, 'eligible node')},"
        f" below its minimum of {effect.minimum.nodes} ({names.MIN_ELIGIBLE_NODES})"
    )
    if others := count_services(breaches) - 1:
        message += f"; so would {counted(others, 'other Service')}"
    if pending:
        nodes = first_few(sorted(pending), len(pending), _LIST_WIDTH)
        message += f"; this counts {counted(len(pending), 'pending reservation')} ({nodes})"
    return one_line(
        f"{message}. Add or restore a node first, lower the minimum, or override with:"
        f" kubectl annotate node {node} {names.ALLOW_DISRUPTION}=true",
        1024,
    )


def false_exclude_label(node: str) -> str:
    return (
        f"{node_phrase(node)}: some load balancers exclude on the presence of"
        f" {names.EXCLUDE_LABEL}, whatever its value; remove the label instead"
    )


def stale_view(seconds: float) -> str:
    return (
        f"nodeward cannot tell how this affects eligible nodes: its view of the cluster is"
        f" {seconds:.0f}s out of date"
    )


def address_list(addresses: Sequence[str]) -> str:
    return first_few((one_line(each, 100) for each in addresses), len(addresses), 100)


def count_services(effects: Iterable[Effect]) -> int:
    return sum(len(effect.services) for effect in effects)


def name_services(effects: Sequence[Effect], width: int = _LIST_WIDTH) -> str:
    return first_few((str(key) for key, _ in _by_name(effects)), count_services(effects), width)


def _by_name(effects: Iterable[Effect]) -> Iterator[tuple[Key, Effect]]:
    """Lazily, because one effect can stand for thousands of Services."""

    def pairs(effect: Effect) -> Iterator[tuple[Key, Effect]]:
        return ((key, effect) for key in effect.services)

    return heapq.merge(*map(pairs, effects), key=lambda pair: pair[0])
