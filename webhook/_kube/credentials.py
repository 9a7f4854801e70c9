"""The headers and the TLS context that say who we are, kept current as their sources change."""

import asyncio
import base64
import logging
import ssl
import time
import urllib.parse

from webhook._kube.auth_providers import provided_token
from webhook._kube.errors import CredentialsError
from webhook._kube.kubeconfig import Target, User
from webhook._kube.pems import Pems, client_context, read_file, read_pem
from webhook._kube.plugin import Issued, run_plugin

log = logging.getLogger(__name__)

# Files are read again, and a plugin is run again, at most this often.
_RECHECK = 1.0

Headers = list[tuple[str, str]]


class Credentials:
    """After `load`, the caller awaits `renew` before a request whenever it is `due`."""

    headers: Headers
    tls: ssl.SSLContext

    def __init__(self, target: Target) -> None:
        self._source, self._cluster, self._user = target.source, target.cluster, target.user
        self._impersonation = _impersonation(target.user)
        if urllib.parse.urlsplit(target.cluster.server).scheme == "http":
            self._user = User()  # like kubectl, never send a secret in the clear
        self._issued = Issued()
        self._rejected = False
        self._pems: Pems | None = None
        self._trouble: list[str] = []
        self._checked = 0.0
        self._renewal: asyncio.Task[None] | None = None

    async def load(self) -> None:
        try:
            await self._have_issued()
            self._load_headers()
            self._load_tls()
        except (OSError, ValueError) as error:
            raise CredentialsError(f"cannot use {self._source}: {error}") from None
        self._checked = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._checked > _RECHECK

    async def renew(self) -> None:
        # Requests share one run of the plugin, which goes on if any of them stops waiting.
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._renewal)

    def reject(self, headers: Headers) -> None:
        """The API server answered 401 to these, so what a plugin gave may have been revoked."""
        self._rejected |= headers == self.headers

    async def aclose(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> None:
        try:
            await self._have_issued()
        finally:
            self._checked = time.monotonic()
        trouble = []
        for reload in (self._load_headers, self._load_tls):
            try:
                reload()
            except (OSError, ValueError) as error:  # perhaps a rotation is half done
                trouble.append(str(error))
        if trouble and trouble != self._trouble:
            log.warning("keeping the last credentials", extra={"error": "; ".join(trouble)})
        self._trouble = trouble

    async def _have_issued(self) -> None:
        user, expiry = self._user, self._issued.expiration_timestamp
        if user.token or user.token_file or user.username:
            return  # as in kubectl, these come before a plugin or a provider
        expiring = expiry is not None and expiry.timestamp() < time.time() + 2 * _RECHECK
        if not (expiring or self._rejected or self._issued == Issued()):
            return
        if user.auth_provider:
            self._issued = await provided_token(user.auth_provider)
        elif user.exec and not (user.client_certificate or user.client_certificate_data):
            authority = self._pems.authority if self._pems else self._authority()
            self._issued = await run_plugin(user.exec, self._cluster, authority)
        self._rejected = False

    def _load_headers(self) -> None:
        authorization = _authorization(self._user, self._issued)
        headers = [("Authorization", authorization)] if authorization else []
        headers += self._impersonation
        for name, value in headers:
            if not value.isprintable():
                raise ValueError(f"the value for {name} has a line break or a control character")
        self.headers = headers

    def _load_tls(self) -> None:
        user, issued = self._user, self._issued
        pems = Pems(
            self._authority(),
            issued.client_certificate_data.encode()
            or read_pem(
                "client-certificate", user.client_certificate, user.client_certificate_data
            ),
            issued.client_key_data.encode()
            or read_pem("client-key", user.client_key, user.client_key_data),
        )
        if pems != self._pems:
            # Connections are pooled by context, so none that shook hands with the old is reused.
            self.tls = client_context(pems, verify=not self._cluster.insecure_skip_tls_verify)
            if self._pems:
                log.info("reloaded the cluster's CA and the client certificate")
            self._pems = pems

    def _authority(self) -> bytes:
        path, data = self._cluster.certificate_authority, self._cluster.certificate_authority_data
        return read_pem("certificate-authority", path, data)


def _authorization(user: User, issued: Issued) -> str:
    if user.token_file:
        return f"Bearer {read_file('tokenFile', user.token_file).decode('utf-8-sig').strip()}"
    if token := user.token or issued.token:
        return f"Bearer {token.strip()}"
    if user.username:
        return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    return ""


def _impersonation(user: User) -> Headers:
    single = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    return [
        *((name, value) for name, value in single if value),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{urllib.parse.quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
