"""The one way out for a feature's writes: paced, counted, and as a rule only while we lead."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable

from webhook._kube.client import JSON, Client, Reply
from webhook._kube.clock import Clock
from webhook._kube.errors import ConflictError, KubeError
from webhook._kube.pacing import Backoff, RateLimit

log = logging.getLogger(__name__)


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
        self._client, self._leading, self._dry_run = client, leading, dry_run
        self._clock = clock
        self._limit = RateLimit(qps)
        # Back-off per object alone would send a struggling server one request for each of them.
        self._overload = Backoff(0.1, 4)
        self._paused_until = 0.0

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
        for, is not paced at all.
        """
        if self._dry_run:
            log.info("dry run: not writing", extra={"method": method, "path": path, "body": body})
            self.writes[controller, "dry_run"] += 1
            return None
        if not urgent:
            await (self._limit.take_spare() if spare else self._limit.take())
            if (pause := self._paused_until - self._clock.monotonic()) > 0:
                await asyncio.sleep(pause)
        if leader_only and not self._leading():
            raise NotLeaderError
        try:
            reply = await self._client.request(method, path, body, content_type=content_type)
        except KubeError as error:
            self.writes[
                controller, "conflict" if isinstance(error, ConflictError) else "error"
            ] += 1
            if error.overload:
                pause = max(error.retry_after, self._overload.delay())
                self._paused_until = self._clock.monotonic() + pause
            raise
        self._overload.reset()
        self.writes[controller, "ok"] += 1
        return reply
