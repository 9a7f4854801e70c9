"""Checks that the API server really calls the webhook.

With `failurePolicy: Ignore`, a firewall between the API server and the Pods shows nowhere else.
"""

import asyncio
import logging
from collections.abc import Iterable

from webhook._admission.reviewer import Phase
from webhook._features.declaration import Feature
from webhook._kube.client import MERGE_PATCH
from webhook._kube.errors import KubeError
from webhook._kube.pacing import Backoff
from webhook._model import names
from webhook._model.objects import Key
from webhook._model.resources import SERVICES
from webhook._runtime.context import Context
from webhook._runtime.workers import Metric, Readings, Worker

log = logging.getLogger(__name__)

_ALWAYS_THERE = Key("default", "kubernetes")
_REACHABLE = Metric("webhook_reachable", "webhook", "1 if the last dry-run probe was reviewed.")


class Probe(Feature):
    metrics = (_REACHABLE,)

    def controllers(self) -> Iterable[Worker]:
        if self.context.settings.webhook_probe_interval > 0:
            yield _Prober(self.context)


class _Prober:
    name = "probe"

    def __init__(self, context: Context) -> None:
        self._reached: dict[str, bool] = {}  # by phase; empty while we cannot tell
        self._client, self._snapshot = context.client, context.snapshot
        self._namespace = context.settings.namespace
        self._interval = context.settings.webhook_probe_interval

    def readings(self) -> Readings:
        return {_REACHABLE: self._reached}

    async def run(self) -> None:
        # A Pod that has just become ready may not be among its Service's endpoints yet.
        soon = Backoff(min(2, self._interval), self._interval)
        await asyncio.sleep(soon.delay())
        while True:
            was_failing = not all(self._reached.values())
            try:
                self._reached = await self._try()
            except KubeError as error:
                self._reached = {}
                log.warning("cannot probe the webhook", extra={"error": error})
            missed = [phase for phase, reached in self._reached.items() if not reached]
            if missed and not was_failing:
                log.warning("the API server is not calling the webhook", extra={"missed": missed})
            await asyncio.sleep(soon.delay() if missed else self._interval)

    async def _try(self) -> dict[str, bool]:
        # The webhooks skip our own namespace.
        services = self._snapshot.services
        candidates = (_ALWAYS_THERE, *services) if _ALWAYS_THERE in services else services
        target = next((key for key in candidates if key.namespace != self._namespace), None)
        if target is None:
            return {}
        # Either replica may get the reviews, so their answer has to come back in the response.
        reply = await self._client.request(
            "PATCH",
            SERVICES.path(*target),
            {"metadata": {"annotations": {names.PROBE: "true"}}},
            query={"dryRun": "All", "fieldManager": names.PROBE_FIELD_MANAGER},
            content_type=MERGE_PATCH,
        )
        said = " ".join(reply.warnings)
        return {phase: f"{names.PROBE} reached {phase}" in said for phase in Phase}
