"""The `caBundle` of our webhook configurations."""

import base64
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import urlsplit

from cryptography import x509

from webhook._kube.client import STRATEGIC_PATCH, Client
from webhook._model import names
from webhook._model.resources import WEBHOOK_CONFIGURATIONS, Json, Resource
from webhook._tls.pki import pem, read_bundle

log = logging.getLogger(__name__)

Authorities = frozenset[x509.Certificate]


@dataclass(frozen=True)
class Registration:
    """One webhook configuration, as it was read."""

    resource: Resource
    stored: Json

    @property
    def hooks(self) -> list[Json]:
        return self.stored.get("webhooks") or []

    @property
    def url_hosts(self) -> list[str]:
        urls = (hook["clientConfig"].get("url", "") for hook in self.hooks)
        return [host for url in urls if (host := urlsplit(url).hostname)]

    @property
    def bundles(self) -> list[Authorities]:
        encoded = (hook["clientConfig"].get("caBundle", "") for hook in self.hooks)
        return [frozenset(read_bundle(base64.b64decode(each))) for each in encoded]


class Trust:
    """Adds a CA at once, and drops another only after the bundle has been left alone for a while.

    Another replica may still serve under the old CA, or already know of a newer one.
    """

    def __init__(self, client: Client, overlap: float) -> None:
        self._client, self._overlap = client, overlap
        self._seen: Authorities = frozenset()
        self._seen_since = time.monotonic()

    async def read(self) -> list[Registration]:
        return [
            Registration(resource, stored)
            for resource in WEBHOOK_CONFIGURATIONS
            if (stored := await self._client.find(resource.path(name=names.NAME)))
        ]

    async def ensure(
        self, registrations: Sequence[Registration], needed: Authorities
    ) -> Authorities:
        """Make every hook trust `needed`. Returns all that the hooks trust now."""
        present = frozenset().union(*(bundle for each in registrations for bundle in each.bundles))
        if present | needed != self._seen:
            self._seen, self._seen_since = present | needed, time.monotonic()
        wanted = needed
        if time.monotonic() - self._seen_since < self._overlap:
            wanted |= {ca for ca in present if ca.not_valid_after_utc > datetime.now(UTC)}
        for registration in registrations:
            if any(bundle != wanted for bundle in registration.bundles):
                await self._inject(registration, wanted)
        return wanted

    async def _inject(self, registration: Registration, authorities: Authorities) -> None:
        bundle = base64.b64encode(b"".join(sorted(map(pem, authorities)))).decode()
        patch = {
            "metadata": {"resourceVersion": registration.stored["metadata"]["resourceVersion"]},
            "webhooks": [
                {"name": hook["name"], "clientConfig": {"caBundle": bundle}}
                for hook in registration.hooks
            ],
        }
        # A merge patch would replace the whole list, and our own next apply would undo an apply.
        path = registration.resource.path(name=names.NAME)
        await self._client.request("PATCH", path, patch, content_type=STRATEGIC_PATCH)
        fields = {"kind": registration.resource.kind, "authorities": len(authorities)}
        log.info("injected caBundle", extra=fields)
