"""The part of a judgement that runs once for each distinct filter, and so is kept tight.

Pools that pick the same of the changed nodes gain and lose the same. So that is worked out once,
and each pool then only counts the sets that it had before.
"""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from webhook._engine.filter_groups import FilterGroup, FilterGroups
from webhook._engine.nodes import Bits
from webhook._engine.overlay import OverlaidIndex
from webhook._model.objects import Key
from webhook._rules.reasons import Marks
from webhook._rules.risk import Effect, Tally


class _Step(Struct, frozen=True, gc=False):
    """What a change does to one of a pool's sets."""

    among: Bits  # before the change, the set is those of these that the pool picks
    net: int = 0  # nodes gained, less nodes lost
    differs: bool = False
    loses: bool = False

    @classmethod
    def of(cls, was: Bits, before: Bits, now: Bits, after: Bits) -> "_Step":
        """`was` and `now` are the changed nodes that the pool picks."""
        old, new = was & before, now & after
        if old == new:
            return cls(before)
        return cls(before, new.bit_count() - old.bit_count(), True, old & new != old)


_UNREACHABLE = _Step(0)


def group_effects(
    groups: Iterable[FilterGroup],
    before: OverlaidIndex,
    after: OverlaidIndex,
    changed: Bits,
    apart: Collection[Key],
    only_declared: bool,
) -> Iterator[Effect]:
    """For the Services that are not Local, but for those that were judged `apart`."""
    for (was, now), alike in _by_picks(groups, before, after, changed).items():
        eligible = _Step.of(was, before.available, now, after.available)
        by_drops: dict[Marks, _Step] = {}
        for group in alike:
            selected = before.selected(group) if before.relabelled else group.selected
            # Counting a set costs five times as much as comparing it, and most here are equal.
            counted = selected & eligible.among
            count = size = counted.bit_count()
            for (drops, minimum, reachable), services in group.by_profile.items():
                if only_declared and not minimum.declared:
                    continue
                serving = by_drops.get(drops) if reachable else _UNREACHABLE
                if serving is None:
                    serving = _Step.of(was, before.targets(drops), now, after.targets(drops))
                    by_drops[drops] = serving
                if not (eligible.differs or serving.differs):
                    continue
                if (nodes := selected & serving.among) != counted:
                    counted, size = nodes, nodes.bit_count()
                if keys := [key for key in services if key not in apart] if apart else services:
                    old, new = Tally(count, size), Tally(count + eligible.net, size + serving.net)
                    yield Effect(keys, minimum, old, new, eligible.loses)


def _by_picks(
    groups: Iterable[FilterGroup], before: OverlaidIndex, after: OverlaidIndex, changed: Bits
) -> dict[tuple[Bits, Bits], list[FilterGroup]]:
    """The pools, by which of the changed nodes they pick before and after. Some must."""
    relabelled = before.relabelled or after.relabelled
    if isinstance(groups, FilterGroups) and changed.bit_count() == 1 and not relabelled:
        return {(changed, changed): groups.selecting(changed)}
    found: dict[tuple[Bits, Bits], list[FilterGroup]] = {}
    for group in groups:
        if any(picks := (before.selected(group) & changed, after.selected(group) & changed)):
            found.setdefault(picks, []).append(group)
    return found
