"""Checks that the API server really calls the webhook.

With `failurePolicy: Ignore`, a firewall between the API server and the Pods shows nowhere else.
"""

import asyncio
import logging

from webhook._engine.snapshot import Snapshot
from webhook._kube.client import MERGE_PATCH, Client
from webhook._kube.errors import KubeError
from webhook._kube.pacing import Backoff
from webhook._model import names
from webhook._model.objects import Key
from webhook._model.resources import SERVICES

log = logging.getLogger(__name__)

_PHASES = ("mutate", "validate")
_ALWAYS_THERE = Key("default", "kubernetes")


class Probe:
    def __init__(self, client: Client, snapshot: Snapshot, namespace: str, interval: float) -> None:
        self.reached: dict[str, bool] = {}  # by phase; empty while we cannot tell
        self._client, self._snapshot = client, snapshot
        self._namespace, self._interval = namespace, interval

    async def run(self) -> None:
        # A Pod that has just become ready may not be among its Service's endpoints yet.
        soon = Backoff(min(2, self._interval), self._interval)
        await asyncio.sleep(soon.delay())
        while True:
            was_failing = not all(self.reached.values())
            try:
                self.reached = await self._try()
            except KubeError as error:
                self.reached = {}
                log.warning("cannot probe the webhook", extra={"error": error})
            missed = [phase for phase, reached in self.reached.items() if not reached]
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
        return {phase: f"{names.PROBE} reached {phase}" in said for phase in _PHASES}
