"""The node sets of Services. Services with equal selectors share theirs."""

import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from webhook._model.objects import Key, Service, Stamp, Tier
from webhook._rules.hashing import hash_lines
from webhook._rules.policy import Policy
from webhook._rules.risk import Minimum, Tally
from webhook._rules.selectors import Selector
from webhook._rules.settings import Scope


class NodeSet:
    """Node names with their lines of the hash, which is computed once per change, on demand."""

    __slots__ = ("_hash", "lines")

    def __init__(self) -> None:
        self.lines: dict[str, str] = {}
        self._hash: str | None = None

    def put(self, name: str, line: str | None) -> bool:
        """Add or update a node, or with None remove it. Returns whether anything changed."""
        if self.lines.get(name) == line:
            return False
        if line is None:
            del self.lines[name]
        else:
            self.lines[name] = line
        self._hash = None
        return True

    @property
    def hash(self) -> str:
        if self._hash is None:
            self._hash = hash_lines(self.lines.values())
        return self._hash

    def __contains__(self, name: str) -> bool:
        return name in self.lines

    def __iter__(self) -> Iterator[str]:
        return iter(self.lines)

    def __len__(self) -> int:
        return len(self.lines)


class Pool:
    """The nodes that one selector picks, and the Services that use it."""

    def __init__(self, selector: Selector) -> None:
        self.selector = selector
        self.members = NodeSet()
        # The members with no reason of their own. A Service that is not Local takes them all.
        self.available = NodeSet()
        # Those Services, sorted, by minimum: a review judges each list once, however long it is.
        self.cohorts: dict[Minimum, list[Key]] = {}
        self.local: set[Key] = set()

    def add(self, key: Key, policy: Policy) -> None:
        if policy.local:
            self.local.add(key)
        else:
            bisect.insort(self.cohorts.setdefault(policy.minimum, []), key)

    def remove(self, key: Key, policy: Policy) -> None:
        if policy.local:
            self.local.remove(key)
            return
        cohort = self.cohorts[policy.minimum]
        del cohort[bisect.bisect_left(cohort, key)]
        if not cohort:
            del self.cohorts[policy.minimum]

    @property
    def in_use(self) -> bool:
        return bool(self.cohorts or self.local)


class Ranking:
    """A Local Service's available nodes, by the tier of their best endpoint."""

    def __init__(self, pool: Pool, tiers: Mapping[str, Tier]) -> None:
        self.tiers = tiers  # of every node that hosts an endpoint, available or not
        self.ranks = {tier: NodeSet() for tier in Tier}
        for name, tier in tiers.items():
            self.ranks[tier].put(name, pool.available.lines.get(name))

    @property
    def best(self) -> Tier:
        return next((tier for tier, nodes in self.ranks.items() if nodes), Tier.READY)


@dataclass(frozen=True, slots=True)
class Sets:
    """A Service's two node sets. They follow the snapshot as it changes."""

    pool: Pool
    ranking: Ranking | None  # for a Local Service

    @property
    def members(self) -> NodeSet:
        return self.pool.members

    @property
    def eligible(self) -> NodeSet:
        return self.ranking.ranks[self.ranking.best] if self.ranking else self.pool.available

    @property
    def tally(self) -> Tally:
        return Tally.of(len(self.eligible), self.ranking.best if self.ranking else Tier.READY)

    def scoped(self, scope: Scope) -> NodeSet:
        return self.members if scope is Scope.MEMBERS else self.eligible

    def last_resort(self) -> list[str]:
        """The members, or for a Local Service those of them with the best endpoints."""
        if not self.ranking:
            return list(self.members)
        hosts = {name: tier for name, tier in self.ranking.tiers.items() if name in self.members}
        best = min(hosts.values(), default=None)
        return [name for name, tier in hosts.items() if tier is best]


@dataclass(frozen=True, slots=True)
class View:
    """A Service as nodeward sees it."""

    service: Service
    policy: Policy
    sets: Sets | None  # None if it is not covered, or its selector cannot be read

    @property
    def hashed(self) -> NodeSet | None:
        scope = self.policy.scope
        return self.sets.scoped(scope) if self.sets and scope else None

    @property
    def stamp(self) -> Stamp:
        """What the Service's two annotations should say."""
        if not self.policy.covered or not self.service.room_for_stamp:
            return Stamp()
        if (nodes := self.hashed) is None:
            return self.service.stamp
        return Stamp(nodes.hash, str(len(nodes)))
