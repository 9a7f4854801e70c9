"""Planning an upgrade: waves of nodes, each of which can be drained without a breach."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from webhook._engine.judgement import Change, Judgement, remedy
from webhook._engine.packing import Limit, pack
from webhook._engine.quotas import drain_quotas
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Key
from webhook._rules.findings import by_name


class Upgrade(NamedTuple):
    waves: list[list[str]]
    # The nodes that cannot go even alone. For each Service that needs one, what would free it.
    blocked: dict[str, dict[Key, str]]
    unjudged: dict[Key, str]  # unless this is empty, the waves are not known to be safe


def plan_upgrade(snapshot: Snapshot, nodes: Collection[str], most: int) -> Upgrade:
    """Each wave has at most `most` nodes, and is judged as if all the others were in service."""
    index, quotas = snapshot.index, drain_quotas(snapshot)
    movable = sum(map(index.bit, nodes))
    for quota in quotas:
        if not quota.spare:
            movable &= ~quota.nodes
    names = set(index.names(movable))
    limits = [
        Limit(list(index.names(among)), spare)
        for among, spare in {(quota.nodes & movable, quota.spare) for quota in quotas}
        if spare < min(among.bit_count(), most)
    ]
    proposed = pack(names, [*limits, Limit(names, most)])
    proposed += ([name] for name in sorted(set(nodes) - names))

    waves, blocked = [], {}
    for wave, judgement in _judged(snapshot, proposed):
        if breaches := judgement.breaches:
            node = snapshot.nodes[wave[0]]
            blocked[node.name] = {
                key: remedy(snapshot, key, node, effect) for key, effect in by_name(breaches)
            }
        else:
            waves.append(wave)
    # Whatever one wave might harm without our knowing, so might all of them together.
    everything = _drain(snapshot, [name for wave in waves for name in wave])
    return Upgrade(waves, blocked, everything.unjudged())


def _judged(
    snapshot: Snapshot, waves: Iterable[list[str]]
) -> Iterator[tuple[list[str], Judgement]]:
    """The judgement has the last word: a wave of several nodes that it refuses is split."""
    for wave in waves:
        judgement = _drain(snapshot, wave)
        if judgement.breaches and (half := len(wave) // 2):
            yield from _judged(snapshot, (wave[:half], wave[half:]))
        else:
            yield wave, judgement


def _drain(snapshot: Snapshot, names: Sequence[str]) -> Judgement:
    before = {name: snapshot.nodes[name] for name in names}
    after = {name: replace(node, unschedulable=True) for name, node in before.items()}
    return Judgement(snapshot, Change(before, after, drained=True))
