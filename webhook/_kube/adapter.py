"""Loads credentials and sends requests with the `kubernetes` package, as safely as kubectl does.

Left to itself, the package ignores impersonation, goes on anonymously when a credential is
missing, sends tokens over plain HTTP, follows redirects, and reads token and CA files only once.
"""

import asyncio
import contextlib
import logging
import ssl
import tempfile
import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
import aiohttp_socks as socks
import msgspec
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.config import ConfigException, load_kube_config_from_dict
from yarl import URL

from webhook._kube import oidc
from webhook._kube.errors import CredentialsError, UnreachableError, api_error
from webhook._kube.kubeconfig import Target, User
from webhook._kube.plugin import Issued, run_plugin
from webhook._kube.proxy import proxy_for
from webhook._model import names
from webhook._rules.text import one_line

log = logging.getLogger(__name__)

# Files are read again, and a plugin is run again, at most this often.
_RECHECK = 1.0
_TOKEN = "BearerToken"  # the package's name for the Authorization header, of whatever scheme
_SOCKS_ERRORS = (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError)


class Adapter:
    def __init__(self, target: Target) -> None:
        self._source, self._cluster, self._user = target.source, target.cluster, target.user
        self._headers = _impersonation(target.user)
        if URL(target.cluster.server).scheme == "http":
            self._user = User()
        if target.cluster.disable_compression:
            self._headers.append(("Accept-Encoding", "identity"))
        self._issued: Issued | None = None
        self._rejected = False
        self._pems: list[bytes] = []
        self._apis: list[ApiClient] = []  # the last is current; watches may still use the other
        self._trouble = ""
        self._checked = 0.0
        self._renewal: asyncio.Task[None] | None = None

    async def load(self) -> None:
        """Takes up the current credentials. Once there are any, a bad file leaves them in use."""
        try:
            await self._renew_issued()
            await self._configure()
            self._trouble = ""
        except ValueError as error:
            if not self._apis:
                raise CredentialsError(f"cannot use {self._source}: {error}") from None
            if str(error) != self._trouble:  # perhaps a rotation is half done
                log.warning("keeping the last credentials", extra={"error": str(error)})
            self._trouble = str(error)
        finally:
            self._checked = time.monotonic()

    async def aclose(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
        for api in self._apis:
            await api.close()

    async def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str | int] | None,
        body: object,
        content_type: str,
        silence: float | None = None,
    ) -> aiohttp.ClientResponse:
        """Returns a successful response, whose body is yet to be read."""
        if time.monotonic() - self._checked > _RECHECK:
            # Requests share one run of the plugin, which goes on if any of them stops waiting.
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self.load())
                self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._renewal)
        api, issued = self._apis[-1], self._issued
        _, url, headers, _, _ = await api.param_serialize(
            method,
            quote(path),
            query_params=list((query or {}).items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            auth_settings=[_TOKEN],
        )
        sent = await api.call_api(
            method,
            URL(url, encoded=True),  # or a `..` in a name would be resolved
            headers,
            msgspec.json.decode(msgspec.json.encode(body)),  # the package knows no Structs
            # Its default, 5 minutes in all, would cut a healthy watch.
            _request_timeout=aiohttp.ClientTimeout(total=None, sock_read=silence),
        )
        response: aiohttp.ClientResponse = sent.response
        if response.status < 300:
            return response
        self._rejected |= response.status == HTTPStatus.UNAUTHORIZED and issued is self._issued
        async with response:
            retry_after = response.headers.get("Retry-After", "")
            raise api_error(await response.read(), response.status, retry_after)

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, *_SOCKS_ERRORS) as error:
            cause = "timed out" if isinstance(error, TimeoutError) else one_line(str(error), 200)
            server = self._apis[-1].configuration.host
            raise UnreachableError(f"cannot reach the API server at {server}: {cause}") from None

    async def _renew_issued(self) -> None:
        user = self._user
        if user.token or user.token_file or user.username:
            return  # as in kubectl, these come before a plugin or a provider
        if self._issued and not self._rejected and self._issued.lasts(2 * _RECHECK):
            return
        if user.auth_provider:
            self._issued = await oidc.provided_token(user.auth_provider)
        elif user.exec and not (user.client_certificate or user.client_certificate_data):
            self._issued = await run_plugin(user.exec, self._cluster)
        self._rejected = False

    async def _configure(self) -> None:
        """Takes up the current token, and a new connection pool if a certificate has changed."""
        with self._loaded() as configuration:
            paths = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
            pems = [_read_pem(path) for path in paths if path]
            if not self._apis or pems != self._pems:
                self._apis.append(self._api_client(configuration))
                self._pems = pems
                if len(self._apis) > 1:
                    log.info("reloaded the cluster's CA and the client certificate")
        self._apis[-1].configuration.api_key = configuration.api_key
        if len(self._apis) > 2:
            await self._apis.pop(0).close()

    @contextlib.contextmanager
    def _loaded(self) -> Iterator[Configuration]:
        """The package writes inline keys to files, which here last only until this exits."""
        user = msgspec.structs.replace(self._user, exec=None, auth_provider=None)
        if self._issued:
            user = self._issued.given_to(user)
        if user.token_file:
            user.token = ""  # the package would prefer it
        fields = msgspec.to_builtins(user)
        if user.username:
            fields["password"] = user.password  # the package would take an empty one for no user
        entries = {
            "cluster": msgspec.to_builtins(self._cluster),
            "user": fields,
            "context": {"cluster": names.NAME, "user": names.NAME},
        }
        config = {f"{kind}s": [{"name": names.NAME, kind: each}] for kind, each in entries.items()}
        inline = any(field.endswith("-data") for each in entries.values() for field in each)
        configuration = Configuration()
        try:
            # A Pod has no inline data, and no writable folder.
            with tempfile.TemporaryDirectory() if inline else contextlib.nullcontext() as folder:
                load_kube_config_from_dict(config, names.NAME, configuration, False, folder)
                configuration.refresh_api_key_hook = None  # it would put this token back for ever
                configuration.api_key = _checked_token(configuration.api_key, user)
                yield configuration
        except OSError as error:
            raise ValueError(f"{error.filename or 'a file'}: {error.strerror}") from None
        except ConfigException as error:
            raise ValueError(str(error)) from None

    def _api_client(self, configuration: Any) -> ApiClient:
        for name, value in self._headers:
            _check_header(name, value)
        proxy = proxy_for(self._cluster)
        through_socks = proxy is not None and proxy.scheme.startswith("socks")
        if through_socks and self._cluster.tls_server_name:  # the connector would ignore it
            raise ValueError("tls-server-name is not supported through a SOCKS proxy")
        configuration.proxy = proxy.geturl() if proxy and not through_socks else None
        configuration.disable_strict_ssl_verification = True  # kubectl asks for no CA extensions
        configuration.client_session_kwargs = {
            "headers": self._headers,  # only here may a name repeat
            "middlewares": [_refuse_redirects],
            "cookie_jar": aiohttp.DummyCookieJar(),
            "trust_env": False,  # `proxy_for` has read the environment
            "read_bufsize": 2**16,
        }
        try:
            api = ApiClient(configuration)
            if proxy and through_socks:
                api.rest_client = _SocksTransport(configuration, URL(proxy.geturl()))
        except ssl.SSLError as error:
            if error.library == "X509" and "MISMATCH" not in str(error.reason):
                raise ValueError("certificate-authority is not a PEM certificate") from None
            raise ValueError("the client certificate and key are not a matching PEM pair") from None
        api.user_agent = names.NAME
        # The CA may be an intermediate.
        api.rest_client.ssl_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return api


class _SocksTransport(RESTClientObject):
    """The package would send an HTTP CONNECT to a SOCKS proxy."""

    def __init__(self, configuration: Configuration, proxy: URL) -> None:
        super().__init__(configuration)
        self._socks = proxy

    def _create_connector(self) -> aiohttp.TCPConnector:
        return socks.ProxyConnector(
            host=self._socks.host or "",
            port=self._socks.port or 1080,
            username=self._socks.user,
            password=self._socks.password,
            rdns=True,  # the server's name may resolve only on the far side
            ssl=self.ssl_context,
        )


async def _refuse_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Another host would get the request without our credentials."""
    response = await send(request)
    if 300 <= response.status < 400:
        async with response:
            raise api_error(await response.read(), response.status)
    return response


def _read_pem(path: str) -> bytes:
    pem = Path(path).read_bytes()
    if not pem.strip():
        raise ValueError(f"{path} is empty")
    if b"BEGIN ENCRYPTED" in pem or b"4,ENCRYPTED" in pem:  # OpenSSL would prompt for a password
        raise ValueError("the client key must not be encrypted")
    return pem


def _checked_token(api_key: dict[str, str], user: User) -> dict[str, str]:
    """Without the final newline, which the package keeps. An empty file must not mean nobody."""
    scheme, _, secret = api_key.get(_TOKEN, "").partition(" ")
    secret = secret.removeprefix("\ufeff").strip()
    if not secret and (user.token_file or user.token):
        raise ValueError(f"{user.token_file or 'its token'} is empty")
    _check_header("Authorization", secret)
    return {_TOKEN: f"{scheme} {secret}"} if secret else {}


def _check_header(name: str, value: str) -> None:
    if not value.isprintable():
        raise ValueError(f"the value for {name} has a line break or a control character")


def _impersonation(user: User) -> list[tuple[str, str]]:
    single = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    return [
        *((name, value) for name, value in single if value),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
