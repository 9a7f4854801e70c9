"""Keeps the served certificate current, and never serves one before it is trusted."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from webhook._kube.errors import ConflictError
from webhook._model.errors import NodewardError
from webhook._tls.context import CertificateError, Material, ServingContext
from webhook._tls.pki import read_bundle, signed_by
from webhook._tls.sources import Source
from webhook._tls.trust import Authorities, Trust

log = logging.getLogger(__name__)


def overlap(lifetime: float) -> float:
    """How long an old CA stays trusted: well over the minute or two that a Secret volume lags."""
    return min(600.0, lifetime)


class CertificateRotator:
    def __init__(
        self, context: ServingContext, source: Source, trust: Trust | None, lifetime: float
    ) -> None:
        self.failures = 0
        self._context, self._source, self._trust = context, source, trust
        self._period = min(5.0, lifetime / 20)  # several polls fit in the last third of a lifetime
        self._trusted_since: tuple[bytes, float] | None = None
        self._last_error = ""

    async def run(self) -> None:
        while True:
            pause = self._period
            try:
                await self._refresh()
                self._last_error = ""
            except ConflictError:  # another replica is doing the same
                pause /= 10
            except NodewardError as error:
                self.failures += 1
                if str(error) != self._last_error:
                    self._last_error = str(error)
                    log.warning("cannot refresh the certificate", extra={"error": error})
            await asyncio.sleep(pause)

    async def _refresh(self) -> None:
        # Read before the source, so that a CA which we find here is never news to the source.
        registrations = await self._trust.read() if self._trust else []
        material = await self._source.fetch([h for each in registrations for h in each.url_hosts])
        if self._trust and material.authority:
            authorities, served = _checked_authorities(material), self._context.material
            needed = authorities | (_authorities(served) if served else frozenset())
            trusted = await self._trust.ensure(registrations, needed)
            if not self._may_serve(material, sole=trusted == authorities):
                return
        if self._context.load(material):
            log.info("serving a certificate", extra={"expires": self._context.expires})

    def _may_serve(self, material: Material, *, sole: bool) -> bool:
        """Each API server learns of a new bundle through a watch: give them a period to do so.

        `sole` is whether the bundle holds this material's CAs and no other.
        """
        served, expires = self._context.material, self._context.expires
        same_authority = served.authority == material.authority if served else sole
        if same_authority or (expires and expires < datetime.now(UTC)):
            return True
        if self._trusted_since is None or self._trusted_since[0] != material.authority:
            self._trusted_since = (material.authority, time.monotonic())
        return time.monotonic() - self._trusted_since[1] > self._period / 2


def _checked_authorities(material: Material) -> Authorities:
    """A wrong CA would in time push the right one out of `caBundle`."""
    authorities, chain = _authorities(material), read_bundle(material.certificate)
    if not authorities:
        raise CertificateError("ca.crt holds no PEM certificate")
    if not any(each == ca or signed_by(each, ca) for each in chain for ca in authorities):
        raise CertificateError("tls.crt holds no certificate that ca.crt has signed")
    return authorities


def _authorities(material: Material) -> Authorities:
    return frozenset(read_bundle(material.authority))
