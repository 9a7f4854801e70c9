"""The one definition of "at risk" and "breach"."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from webhook._model.objects import Key, Tier


class Tally(Struct, frozen=True, gc=False):
    """The size of an eligible set."""

    eligible: int
    # The count held against the minimum. Falling back to unready endpoints is an outage.
    ready: int
    tier: Tier = Tier.READY  # of the endpoints behind a Local Service's nodes

    @classmethod
    def of(cls, eligible: int, tier: Tier = Tier.READY) -> "Tally":
        return cls(eligible, eligible if tier is Tier.READY else 0, tier)


class Minimum(NamedTuple):
    nodes: int = 1
    declared: bool = False  # only a declared minimum is a budget

    def at_risk(self, tally: Tally) -> bool:
        return tally.ready < self.nodes


class Effect(Struct, frozen=True, gc=False):
    """What a change does to some Services that it treats alike."""

    services: Sequence[Key]  # sorted
    minimum: Minimum
    before: Tally
    after: Tally
    loses_node: bool  # one of the changed nodes was eligible and no longer is

    @property
    def lowers(self) -> bool:
        return self.after.ready < self.before.ready

    @property
    def breach(self) -> bool:
        return self.minimum.at_risk(self.after) and self.lowers
