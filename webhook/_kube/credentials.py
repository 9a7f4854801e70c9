"""The headers and the TLS context that say who we are, kept current as their sources change."""

import asyncio
import base64
import logging
import ssl
import tempfile
import time
import urllib.parse
from pathlib import Path
from typing import NamedTuple

import msgspec

from webhook._kube.errors import CredentialsError
from webhook._kube.kubeconfig import Target, User
from webhook._kube.plugin import Issued, run_plugin

log = logging.getLogger(__name__)

# Files are read again, and a plugin is run again, at most this often.
_RECHECK = 1.0

Headers = list[tuple[str, str]]


class _Pems(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


class _Claims(msgspec.Struct):
    exp: float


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
        self._pems: _Pems | None = None
        self._trouble: list[str] = []
        self._checked = 0.0
        self._renewal: asyncio.Task[None] | None = None

    async def load(self) -> None:
        try:
            await self._ask_plugin()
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
            await self._ask_plugin()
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

    async def _ask_plugin(self) -> None:
        user, expiry = self._user, self._issued.expiration_timestamp
        certificate = user.client_certificate or user.client_certificate_data
        if not user.exec or user.token or user.token_file or user.username or certificate:
            return  # as in kubectl, any other credential comes before a plugin
        expiring = expiry is not None and expiry.timestamp() < time.time() + 2 * _RECHECK
        if expiring or self._rejected or self._issued == Issued():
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
        pems = _Pems(
            self._authority(),
            issued.client_certificate_data.encode()
            or _pem("client-certificate", user.client_certificate, user.client_certificate_data),
            issued.client_key_data.encode()
            or _pem("client-key", user.client_key, user.client_key_data),
        )
        if pems != self._pems:
            # Connections are pooled by context, so none that shook hands with the old is reused.
            self.tls = _context(pems, verify=not self._cluster.insecure_skip_tls_verify)
            if self._pems:
                log.info("reloaded the cluster's CA and the client certificate")
            self._pems = pems

    def _authority(self) -> bytes:
        path, data = self._cluster.certificate_authority, self._cluster.certificate_authority_data
        return _pem("certificate-authority", path, data)


def _authorization(user: User, issued: Issued) -> str:
    if user.token_file:
        return f"Bearer {_read('tokenFile', user.token_file).decode('utf-8-sig').strip()}"
    if token := user.token or issued.token:
        return f"Bearer {token.strip()}"
    if user.username:
        return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    if provider := user.auth_provider:
        if provider.name != "oidc":
            raise ValueError(f"the auth-provider {provider.name} is retired: use an exec plugin")
        return f"Bearer {_unexpired(provider.config.get('id-token', ''))}"
    return ""


def _unexpired(id_token: str) -> str:
    # A refresh may use up the refresh-token, so it is left to kubectl, which saves the next one.
    try:
        claims = base64.urlsafe_b64decode(id_token.split(".")[1] + "==")
        if msgspec.json.decode(claims, type=_Claims).exp > time.time():
            return id_token
    except (IndexError, ValueError, msgspec.DecodeError):
        pass
    raise ValueError("its oidc id-token is missing or has expired: any kubectl command renews it")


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


def _pem(field: str, path: str, data: str) -> bytes:
    if path:
        return _read(field, path)
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise ValueError(f"{field}-data is not base64") from None


def _read(field: str, path: str) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {field} {path}: {error.strerror}") from None
    if not content.strip():  # going on without it would change who we are, or whom we trust
        raise ValueError(f"{field} {path} is empty")
    return content


def _context(pems: _Pems, *, verify: bool) -> ssl.SSLContext:
    # Python's default context would reject CAs that lack extensions which kubectl never asks for.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the CA may be an intermediate
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not pems.authority:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=pems.authority.decode("ascii", "ignore"))
        except ssl.SSLError:
            raise ValueError("certificate-authority is not a PEM certificate") from None
    if pems.certificate:
        with tempfile.NamedTemporaryFile() as file:  # Python loads a key only from a file
            file.write(pems.certificate + b"\n" + pems.key)
            file.flush()
            try:
                context.load_cert_chain(file.name, password="")  # or OpenSSL would prompt
            except ssl.SSLError:
                raise ValueError(
                    "the client certificate and key are not a matching, unencrypted PEM pair"
                ) from None
    return context
