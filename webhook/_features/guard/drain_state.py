"""What one replica has seen of the nodes that are leaving, and what that means for evictions.

Every wait is counted from when this replica saw its cause, so a restart can lengthen a wait and
never shorten it. Only the limit on all waiting is counted from the time stored on the Node.
"""

import asyncio
import logging
import math
from collections.abc import Collection
from dataclasses import dataclass

from webhook._engine.drains import Assessment, Drains, Outlook
from webhook._engine.serving_history import Settling
from webhook._engine.sets import View
from webhook._engine.snapshot import Observer
from webhook._model import names
from webhook._model.objects import Key, Node
from webhook._model.times import parse_time
from webhook._rules import leaving
from webhook._rules.reasons import is_excluded
from webhook._runtime.context import Context
from webhook._runtime.workers import Metric, Readings

log = logging.getLogger(__name__)

HELD = Metric("guard_held_seconds", "node", "How long a node whose Pods are held has been leaving.")
EXCLUDED = Metric("guard_excluded_seconds", "node", "How long a node has had the guard's label.")

# The label comes within milliseconds as a rule. A leader that has just died is replaced in 20 s,
# and one that has just started waits a delay for nodes to settle. If the label takes longer than
# this and that delay, the fault is ours, and must not hold up a drain.
_LABEL_PATIENCE = 45.0
# Retries are answered from an assessment of up to this age. One that admits is always made afresh.
_ASSESSMENT_LIFETIME = 0.5


@dataclass(frozen=True, slots=True)
class Ruling:
    """On the eviction of one Pod from a node that is leaving."""

    hold: str | None = None  # what is awaited, and for how long
    warning: str | None = None
    only_for_label: bool = False  # the hold would end the moment that the label is seen


@dataclass(slots=True)
class _Departure:
    stamp: str  # the annotation's value
    first_seen: float  # Unix time
    label_due: float | None = None  # since when we have been waiting for the leader
    assessment: Assessment | None = None
    assessed: float = 0.0


class Departures(Observer):
    name = "guard"

    def __init__(self, context: Context) -> None:
        self._context, self._snapshot, self._clock = context, context.snapshot, context.clock
        self._settings = settings = context.settings
        self._settling = Settling(context.snapshot, settings.traffic_delay, self._clock.monotonic)
        self.drains = Drains(
            snapshot=context.snapshot, enforce=settings.enforce, settling=self._settling
        )
        self._departures: dict[str, _Departure] = {}
        self._labelled: dict[str, float] = {}  # since when a node has been seen excluded, by anyone
        self._news = asyncio.Event()

    async def run(self) -> None:
        await self._context.caches.wait_filled()
        self._settling.begin()
        self._labelled.clear()
        for node in self._snapshot.nodes.values():
            self._note(None, node)
        with self._snapshot.observed_by(self):
            await asyncio.Future()

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        self._settling.node_changed(old, new)
        self._note(old, new)
        self._news.set()
        self._news.clear()

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        self._settling.service_changed(key, old, new)

    def sets_changed(self, services: Collection[Key]) -> None:
        self._settling.sets_changed(services)

    def failed(self, error: Exception) -> None:
        self._context.errors[self.name] += 1
        log.error("observing a change failed", exc_info=error, extra={"controller": self.name})

    def readings(self) -> Readings:
        if not self._context.caches.current:
            return {}
        nodes, now = self._snapshot.nodes, self._clock.monotonic()
        held = [
            node
            for name in self._departures
            if (node := nodes.get(name)) and self.holds(node) and self.rule(node, None).hold
        ]
        return {
            HELD: {node.name: self._elapsed(node) for node in held},
            EXCLUDED: {
                name: now - since
                for name, since in self._labelled.items()
                if leaving.has_drain_label(nodes[name])
            },
        }

    async def label_seen(self, name: str) -> None:
        while name not in self._labelled:
            await self._news.wait()

    def holds(self, node: Node) -> bool:
        """Whether evictions from a node may be held at all."""
        return leaving.is_leaving(node, self._snapshot.rules) and self.can_wait(node)

    def can_wait(self, node: Node) -> bool:
        return node.ready and not leaving.is_unstoppable(node, self._clock.unix())

    def patience(self, node: Node) -> float:
        """The seconds for which a leaving node may still wait for other nodes."""
        return self._settings.max_hold - self._elapsed(node)

    def rule(self, node: Node, pod: Key | None, *, from_memory: bool = False) -> Ruling:
        """`node` may be newer than the snapshot's."""
        now, delay = self._clock.monotonic(), self._settings.traffic_delay
        departure, patience = self._departure(node), self.patience(node)
        found = departure.assessment
        if not (found and from_memory and now - departure.assessed < _ASSESSMENT_LIFETIME):
            found = self.drains.assess(node, patient=patience > 0)
            departure.assessment, departure.assessed = found, now
        excluded = is_excluded(node)
        if excluded or not found.outlook.allows_exclusion:
            departure.label_due = None
        warning = found.because or None

        if patience + delay <= 0 or not found.serves:
            return Ruling(warning=warning if found.serves else None)
        if pod in found.moving and found.outlook is Outlook.PODS_MUST_MOVE:
            return Ruling(warning=f"{found.because}, so it is down until they are ready again")
        if found.outlook.waits:
            return Ruling(hold=f"{found.because}. It waits for at most {_span(patience)} more")
        if excluded:
            left = self._labelled.get(node.name, now) + delay - now if found.heeded else 0
            if left > 0:
                return Ruling(f"load balancers have {_span(left)} more to stop using it", warning)
            return Ruling(warning=warning)
        if not found.outlook.allows_exclusion:
            return Ruling(warning=f"{found.because}, so the node stays in its load balancers")
        if names.EXCLUDE_LABEL in node.labels:
            return Ruling(warning=f"its own {names.EXCLUDE_LABEL} label keeps it in load balancers")

        if departure.label_due is None:
            departure.label_due = now
        if now - departure.label_due > _LABEL_PATIENCE + delay:
            return Ruling(warning="nodeward has failed to take it out of load balancers")
        wait = f", which then have {_span(delay)} to stop using it" if found.heeded else ""
        return Ruling(f"it is being taken out of load balancers{wait}", warning, not found.heeded)

    def _elapsed(self, node: Node) -> float:
        """A stored time that is unreadable or in the future must not make a hold endless."""
        departure = self._departure(node)
        stored = parse_time(departure.stamp) or departure.first_seen
        return self._clock.unix() - min(stored, departure.first_seen)

    def _departure(self, node: Node) -> _Departure:
        stamp = node.annotations.get(names.LEAVING_SINCE)
        if stamp is None:  # a dry run asks what would happen if it started now
            return _Departure("", self._clock.unix())
        known = self._departures.get(node.name)
        if known is None or known.stamp != stamp:
            known = self._departures[node.name] = _Departure(stamp, self._clock.unix())
        return known

    def _note(self, old: Node | None, new: Node | None) -> None:
        if old and not (new and new.uid == old.uid and names.LEAVING_SINCE in new.annotations):
            self._departures.pop(old.name, None)
        if old and not (new and new.uid == old.uid and is_excluded(new)):
            self._labelled.pop(old.name, None)
        if new and names.LEAVING_SINCE in new.annotations:
            self._departure(new).assessment = None
        if new and is_excluded(new):
            self._labelled.setdefault(new.name, self._clock.monotonic())


def _span(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes}m{rest}s" if minutes else f"{rest}s"
