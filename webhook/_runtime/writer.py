"""The one way out for a feature's writes: paced, counted, and as a rule only while we lead."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable

from webhook._kube.client import JSON, Client, Reply
from webhook._kube.errors import ConflictError, KubeError
from webhook._kube.timing import Backoff, Clock, RateLimit
from webhook._rules.text import one_line
from webhook._runtime.recent import Recent
from webhook._runtime.write_context import Write, current_turn

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 4.0
_TROUBLE_REMEMBERED = 600.0  # longer than any back-off, so that a retry is never taken for news
_MAX_FIGHT_SERIES = 50  # anyone can make up the name of a field manager


class NotLeaderError(Exception):
    """The Lease ran out before the write could be sent."""


class Writer:
    def __init__(
        self,
        client: Client,
        clock: Clock,
        leading: Callable[[], bool],
        *,
        qps: float,
        dry_run: bool,
    ) -> None:
        self.writes: Counter[tuple[str, str]] = Counter()  # by controller and result
        self.fights: Counter[tuple[str, str]] = Counter()  # by controller and field manager
        self._client, self._leading, self._dry_run = client, leading, dry_run
        self._clock = clock
        self._limit = RateLimit(qps)
        # Back-off per object alone would send a struggling server one request for each of them.
        self._overload = Backoff(0.1, _LONGEST_PAUSE)
        self._paused_until = 0.0
        self._troubled: Recent[str, bool] = Recent(clock, _TROUBLE_REMEMBERED)  # by collection
        self._newly_troubled = 0  # since the last write that succeeded

    async def send(
        self,
        controller: str,
        method: str,
        path: str,
        body: object = None,
        content_type: str = JSON,
        *,
        spare: bool = False,
        urgent: bool = False,
        leader_only: bool = True,
    ) -> Reply | None:
        """Returns None under `--dry-run`.

        A `spare` write yields to all others. An `urgent` one, which someone's drain is waiting
        for, is not paced at all. During a worker's turn, any other may raise PostponedError.
        """
        if self._dry_run:
            log.info("dry run: not writing", extra={"method": method, "path": path, "body": body})
            self.writes[controller, "dry_run"] += 1
            return None
        write, turn = Write(method, path, body), None if urgent else current_turn.get()
        if turn:
            await turn.clear(write)
        if not urgent:
            await (self._limit.take_spare() if spare else self._limit.take())
            if (pause := self._paused_until - self._clock.monotonic()) > 0:
                await asyncio.sleep(pause)
        if leader_only and not self._leading():
            raise NotLeaderError
        try:
            with turn.sending(write) if turn else contextlib.nullcontext():
                reply = await self._client.request(method, path, body, content_type=content_type)
        except KubeError as error:
            self.writes[
                controller, "conflict" if isinstance(error, ConflictError) else "error"
            ] += 1
            if error.overload:
                self._note_trouble(write, error)
            raise
        self._overload.reset()
        self._newly_troubled = 0
        self._troubled.discard(write.target[0])
        self.writes[controller, "ok"] += 1
        if turn:
            turn.stored(write, reply)
        return reply

    def count_fight(self, controller: str, manager: str) -> None:
        series = controller, one_line(manager, 128)
        has_room = series in self.fights or len(self.fights) < _MAX_FIGHT_SERIES
        self.fights[series if has_room else (controller, "other")] += 1

    def _note_trouble(self, write: Write, error: KubeError) -> None:
        """Pause every write once trouble is spreading.

        A webhook in one namespace can answer with any status, so only the first failure of each
        kind in each namespace says anything about the API server.
        """
        collection = write.target[0]
        if not self._troubled.get(collection):
            self._newly_troubled += 1
            if self._newly_troubled > 1:
                pause = max(min(error.retry_after, _LONGEST_PAUSE), self._overload.delay())
                self._paused_until = self._clock.monotonic() + pause
        self._troubled.put(collection, True)
