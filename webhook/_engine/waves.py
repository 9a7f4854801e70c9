"""Plans an upgrade as waves of nodes, each of which can be drained without a breach."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from webhook._engine.judgement import Change, Judgement, remedy
from webhook._engine.nodes import Bits
from webhook._engine.packing import Limit, pack
from webhook._engine.sets import Sets
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Key
from webhook._rules.messages import by_name


class Quota(NamedTuple):
    """Draining more than `spare` of these nodes is a breach."""

    nodes: Bits
    spare: int


def drain_quotas(snapshot: Snapshot) -> set[Quota]:
    """A drain is a breach exactly when it exceeds one of these."""
    cordon_counts = snapshot.rules.exclude_unschedulable
    return {
        Quota(nodes, nodes.bit_count() - needed)
        for view in snapshot.services.values()
        if view.sets and view.sets.plan.minimum.known
        for nodes, needed in _needs(view.sets, cordon_counts)
        if needed
    }


def _needs(sets: Sets, cordon_counts: bool) -> Iterator[tuple[Bits, int]]:
    """Sets of nodes, each with how many of them a Service must keep.

    A Service that is already under its minimum must keep all that it has.
    """
    backends, tally, minimum = sets.backends, sets.tally, sets.plan.minimum.nodes
    if backends.local or cordon_counts:
        yield sets.eligible.bits, min(minimum, tally.ready)

    # A drained node stays in its load balancer, so the serving set loses only by lost endpoints.
    hosts, needed = backends.hosts, min(minimum, tally.serving)
    for family, working in enumerate(hosts.working):
        others = tuple(0 if each == family else bits for each, bits in enumerate(hosts.working))
        if backends.serving(sets.targets, hosts._replace(working=others)):
            continue  # it is served with no endpoint of this address family on any node
        if backends.local:
            yield sets.targets & working, needed
        else:
            yield working, min(needed, 1)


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
