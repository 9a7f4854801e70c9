"""How many of which nodes may be drained at once, in a form that is quick to search.

A `Judgement` says whether one given drain is a breach. A planner has to weigh far more drains than
it could judge one by one, so it searches with these quotas, and has only its result judged.
"""

from collections.abc import Iterator
from typing import NamedTuple

from webhook._engine.nodes import Bits
from webhook._engine.sets import Sets
from webhook._engine.snapshot import Snapshot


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
        if backends.serving(sets.entrances, hosts._replace(working=others)):
            continue  # it is served with no endpoint of this address family on any node
        if backends.local:
            yield sets.entrances & working, needed
        else:
            yield working, min(needed, 1)
