"""Notices a write that keeps being undone, slows it down, and finds out who undoes it.

A controller writes only what differs. So if it asks for the same thing again, with no other write
of its own in between, someone has undone it.
"""

import contextlib
import logging
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from webhook._kube.client import Client, Reply
from webhook._kube.errors import KubeError
from webhook._kube.listing import items
from webhook._kube.timing import Backoff, Clock
from webhook._model import names
from webhook._model.decoding import decoder
from webhook._model.wire import Shape
from webhook._rules.text import first_few, quoted
from webhook._runtime.recent import Recent
from webhook._runtime.write_context import Write
from webhook._runtime.writer import Writer

log = logging.getLogger(__name__)

UNKNOWN = "unknown"
_FREE_REPEATS = 4  # a person may well undo something a few times by hand
_CACHE_LAG = 1.0
_LONGEST_WAIT = 300.0
_MEMORY = 3 * _LONGEST_WAIT  # so that a tool that syncs every few minutes is noticed too


class _Entry(Shape):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    time: str | None = None
    fields_v1: msgspec.Raw = msgspec.Raw(b"{}")


class _Metadata(Shape):
    resource_version: str = ""
    managed_fields: list[_Entry] | None = None


class _Managed(Shape):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


_decode = decoder(_Managed)


class _Claim(NamedTuple):
    size: int  # of the set of fields that a manager owns
    time: str | None


class _Ownership(NamedTuple):
    version: str
    claims: dict[tuple[str, str, str], _Claim]  # by manager, operation and subresource

    @classmethod
    def of(cls, body: bytes | msgspec.Raw) -> "_Ownership":
        try:
            metadata = _decode(body).metadata
        except msgspec.DecodeError:
            metadata = _Metadata()
        claims = {
            (each.manager, each.operation, each.subresource): _Claim(len(each.fields_v1), each.time)
            for each in metadata.managed_fields or ()
        }
        return cls(metadata.resource_version, claims)


class Subject(NamedTuple):
    key: Hashable
    uid: str  # an object that is made again under the same name starts afresh


class Opponent(NamedTuple):
    manager: str
    candidates: tuple[str, ...] = ()  # if it is unknown, the object's other managers


@dataclass(slots=True)
class _Fight:
    left: _Ownership  # the object as our last write left it
    repeats: int = 0
    undone: bool = False  # that write is known to be
    not_before: float = 0.0
    backoff: Backoff = field(default_factory=lambda: Backoff(1, _LONGEST_WAIT))


class Fights:
    """Those of one controller."""

    def __init__(self, client: Client, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._last: Recent[Hashable, tuple[str, int]] = Recent(clock, _MEMORY)  # uid and intent
        self._fights: Recent[Hashable, _Fight] = Recent(clock, _MEMORY)

    async def new_round(self, subject: Subject, write: Write) -> Opponent | None:
        """If this write would go on with a fight, begin its wait, and say who the fight is with."""
        fight = self._continued_by(subject, write)
        if fight is None or fight.undone or self.wait(subject, write):
            return None
        found = await self._look_up(write)
        if found and found.version == fight.left.version and not fight.not_before:
            # Nobody has written since we did, so most likely our cache has yet to show that write.
            fight.not_before = self._clock.monotonic() + _CACHE_LAG
            return None
        fight.undone, fight.not_before = True, self._clock.monotonic() + fight.backoff.delay()
        return _opponent(fight.left, found) if found else Opponent(UNKNOWN)

    def wait(self, subject: Subject, write: Write) -> float:
        """A write with other content never waits, so that a real change gets through a fight."""
        fight = self._continued_by(subject, write)
        return max(fight.not_before - self._clock.monotonic(), 0) if fight else 0

    def stored(self, subject: Subject, write: Write, reply: Reply) -> None:
        key = subject.key, write.target[0]
        uid, intent = self._last.get(key) or (None, None)
        self._last.put(key, (subject.uid, write.intent))
        fight = self._fights.get(key)
        if (uid, intent) == (subject.uid, write.intent):
            self._fights.put(key, fight := fight or _Fight(_Ownership("", {})))
            fight.repeats += 1
        elif not (uid == subject.uid and fight and fight.repeats >= _FREE_REPEATS):
            self._fights.discard(key)
            return
        fight.left, fight.undone, fight.not_before = _Ownership.of(reply.body), False, 0.0

    async def _look_up(self, write: Write) -> _Ownership | None:
        collection, name = write.target
        if name:  # or else it was deleted, and a deletion leaves no record
            # A list, because nodeward has no right to get most of what it writes.
            listed = items(self._client, collection, {"fieldSelector": f"metadata.name={name}"})
            with contextlib.suppress(KubeError):
                return next(iter([_Ownership.of(item) async for item in listed]), None)
        return None

    def _continued_by(self, subject: Subject, write: Write) -> _Fight | None:
        fight = self._fights.get(key := (subject.key, write.target[0]))
        repeated = self._last.get(key) == (subject.uid, write.intent)
        return fight if repeated and fight and fight.repeats >= _FREE_REPEATS else None


def _opponent(left: _Ownership, found: _Ownership) -> Opponent:
    """Whoever sets a field comes to own it. Whoever only removes one leaves no such trace."""
    before, nothing = left.claims, _Claim(0, None)
    others = {who: claim for who, claim in found.claims.items() if who[0] != names.NAME}
    for who, claim in others.items():
        if claim.size > before.get(who, nothing).size:
            return Opponent(who[0])
    ours = [who for who in before if who[0] == names.NAME]
    intact = all(found.claims.get(who, nothing).size >= before[who].size for who in ours)
    if ours and intact and found.version != left.version:
        return Opponent(names.NAME)  # our fields are still ours, yet their values are not
    return Opponent(UNKNOWN, tuple(sorted({who[0] for who in others})))


def report_fight(writer: Writer, controller: str, key: Hashable, opponent: Opponent) -> str:
    """Count and log a round. Returns what to tell the object's owner."""
    writer.count_fight(controller, opponent.manager)
    fields = {"controller": controller, "object": key, "manager": opponent.manager}
    log.warning("a write keeps being undone; backing off", extra=fields)
    note = f"{_name_of(opponent)} keeps undoing nodeward's {controller} write"
    return f"{note}, so nodeward repeats it less and less often{_hint(opponent)}"


def _name_of(opponent: Opponent) -> str:
    if opponent.manager == UNKNOWN:
        return "Something that leaves no trace in managedFields"
    return f"The field manager {quoted(opponent.manager, 128)}"


def _hint(opponent: Opponent) -> str:
    if opponent.manager == names.NAME:
        return ". Is nodeward installed twice?"
    if others := opponent.candidates:
        return f". The other managers are {first_few(map(quoted, others), len(others), 300)}"
    return ""
