"""What a change to some nodes would do, worked out from the indexes without touching them."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet

from webhook._engine.sets import Pool, Ranking
from webhook._engine.snapshot import Snapshot
from webhook._model.objects import Node
from webhook._rules.reasons import node_reasons
from webhook._rules.risk import Effect, Tally

# Nodes to see in place of the stored ones. None is a node that is gone.
Overlay = Mapping[str, Node | None]
# The pools in which each of those nodes is available.
_Placement = dict[str, AbstractSet[Pool]]
_NOWHERE: AbstractSet[Pool] = frozenset()


def impact(
    snapshot: Snapshot,
    before: Overlay,
    after: Overlay,
    *,
    assuming: Overlay | None = None,
    drained: bool = False,
) -> list[Effect]:
    """The effect on every Service whose eligible set would change.

    `before` and `after` name the same nodes. `assuming` holds other nodes' changes that the
    snapshot has not seen yet. With `drained`, the changed nodes lose their endpoints too.

    Effects share their lists of Services with the snapshot, so do not keep one across an `await`.
    """
    assumed = _place(snapshot, assuming) if assuming else {}
    old, new = assumed | _place(snapshot, before), assumed | _place(snapshot, after)
    losing: set[Pool] = set()
    gaining: set[Pool] = set()
    for name in after:
        losing.update(old[name] - new[name])
        gaining.update(new[name] - old[name])

    effects: list[Effect] = []
    for pool in losing | gaining:
        was, will_be = _tally(pool, old), _tally(pool, new)
        for minimum, services in pool.cohorts.items():
            effects.append(Effect(services, minimum, was, will_be, pool in losing))

    if drained:
        new |= dict.fromkeys(after, _NOWHERE)
    for key in {key for name in after for key in snapshot.hosted[name]}:
        view = snapshot.services[key]
        assert view.sets is not None
        assert view.sets.ranking is not None
        pool, ranking = view.sets.pool, view.sets.ranking
        was, will_be = _local_tally(pool, ranking, old), _local_tally(pool, ranking, new)
        were_in = {n for n in after if pool in old[n] and ranking.tiers.get(n) is was.tier}
        are_in = {n for n in after if pool in new[n] and ranking.tiers.get(n) is will_be.tier}
        if were_in != are_in:
            effects.append(Effect([key], view.policy.minimum, was, will_be, bool(were_in - are_in)))
    return effects


def _place(snapshot: Snapshot, nodes: Overlay) -> _Placement:
    placement = dict.fromkeys(nodes, _NOWHERE)
    for name, node in nodes.items():
        if node and not node_reasons(node, snapshot.rules):
            placement[name] = snapshot.pools_selecting(node)
    return placement


def _tally(pool: Pool, placement: _Placement) -> Tally:
    stored = pool.available.lines
    count = len(stored)
    for name, pools in placement.items():
        count += (pool in pools) - (name in stored)
    return Tally(eligible=count, ready=count)


def _local_tally(pool: Pool, ranking: Ranking, placement: _Placement) -> Tally:
    for tier, nodes in ranking.ranks.items():
        count = len(nodes)
        for name, pools in placement.items():
            if ranking.tiers.get(name) is tier:
                count += (pool in pools) - (name in nodes)
        if count:
            return Tally.of(count, tier)
    return Tally.of(0)
