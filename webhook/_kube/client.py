"""The way to the API server: a path in, bytes out."""

import asyncio
import contextlib
import io
import urllib.parse
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from webhook._kube.credentials import Credentials
from webhook._kube.errors import (
    KubeError,
    NotFoundError,
    TooLargeError,
    UnreachableError,
    api_error,
)
from webhook._kube.kubeconfig import Cluster, Target, find_target
from webhook._kube.proxy import proxy_for
from webhook._model import names
from webhook._model.decoding import decoder
from webhook._model.errors import NodewardError
from webhook._model.resources import Json
from webhook._rules.text import one_line

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_TIMEOUT = 15.0
_NO_TIMEOUT = aiohttp.ClientTimeout(total=None)  # aiohttp's default would cut a healthy watch
_WRITES = ("POST", "PUT", "PATCH")
_FIELD_MANAGER = f"fieldManager={names.NAME}"

Query = Mapping[str, str | int]

_decode_object = decoder(Json)


class Reply(NamedTuple):
    body: bytes
    warnings: list[str]

    def json(self) -> Json:
        try:
            return _decode_object(self.body)
        except msgspec.DecodeError as error:
            raise KubeError(f"the API server's answer is not a JSON object: {error}") from None


class _Route(NamedTuple):
    """How connections reach the API server."""

    connector: aiohttp.BaseConnector
    http_proxy: str | None = None
    failures: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)


class Client:
    def __init__(
        self,
        target: Target,
        credentials: Credentials,
        session: aiohttp.ClientSession,
        route: _Route,
    ) -> None:
        self.namespace = target.namespace  # of the kubeconfig's context, or of the Pod
        self._credentials, self._session, self._failures = credentials, session, route.failures
        self._server = str(URL(target.cluster.server)).rstrip("/")
        self._server_name = target.cluster.tls_server_name or None
        self._headers = [("Accept", JSON), ("User-Agent", names.NAME)]
        if target.cluster.disable_compression:
            self._headers.append(("Accept-Encoding", "identity"))

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        timeout: float = _TIMEOUT,
        max_bytes: int | None = None,
    ) -> Reply:
        try:
            async with (
                asyncio.timeout(timeout),
                await self._send(method, path, query, body, content_type) as response,
            ):
                data = await (_read_up_to(max_bytes, response) if max_bytes else response.read())
                return Reply(data, response.headers.getall("Warning", []))
        except self._failures as error:
            raise self._unreachable(error) from None

    async def find(self, path: str, *, timeout: float = _TIMEOUT) -> Json | None:
        """An object, or None if there is none."""
        try:
            return (await self.request("GET", path, timeout=timeout)).json()
        except NotFoundError:
            return None

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, query: Query, *, silence: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """A response in chunks. It fails after `silence` seconds without one, and never else."""
        limit = aiohttp.ClientTimeout(total=None, sock_read=silence)
        try:
            async with asyncio.timeout(min(silence, _TIMEOUT)):
                response = await self._send("GET", path, query, None, JSON, limit)
            async with response:
                # Not by lines: aiohttp gives up on one that outgrows its buffer.
                yield response.content.iter_any()
        except self._failures as error:
            raise self._unreachable(error) from None

    async def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object,
        content_type: str,
        timeout: aiohttp.ClientTimeout = _NO_TIMEOUT,
    ) -> aiohttp.ClientResponse:
        """Returns a successful response, whose body is yet to be read."""
        if self._credentials.due:
            await self._credentials.renew()
        identity = self._credentials.headers
        response = await self._session.request(
            method,
            self._url(method, path, query),
            data=None if body is None else msgspec.json.encode(body),
            headers=[*self._headers, *identity, ("Content-Type", content_type)],
            ssl=self._credentials.tls,
            server_hostname=self._server_name,
            allow_redirects=False,  # another host would get the request without our credentials
            timeout=timeout,
        )
        if response.status < 300:
            return response
        if response.status == HTTPStatus.UNAUTHORIZED:
            self._credentials.reject(identity)
        async with response:
            retry_after = response.headers.get("Retry-After", "")
            raise api_error(await response.read(), response.status, retry_after)

    def _url(self, method: str, path: str, query: Query | None) -> URL:
        parameters = [urllib.parse.urlencode(query)] if query else []
        if method in _WRITES and "fieldManager" not in (query or ()):
            parameters.append(_FIELD_MANAGER)
        return URL(f"{self._server}{urllib.parse.quote(path)}?{'&'.join(parameters)}", encoded=True)

    def _unreachable(self, error: Exception) -> UnreachableError:
        cause = "timed out" if isinstance(error, TimeoutError) else one_line(str(error), 200)
        return UnreachableError(f"cannot reach the API server at {self._server}: {cause}")


async def _read_up_to(limit: int, response: aiohttp.ClientResponse) -> bytes:
    body = io.BytesIO()  # unlike a join, this never holds two copies
    async for chunk in response.content.iter_any():
        body.write(chunk)
        if body.tell() > limit:
            raise TooLargeError(f"the API server's answer is over {limit} bytes")
    return body.getvalue()


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | None, context: str | None) -> AsyncIterator[Client]:
    """Credentials come from the flags, else `KUBECONFIG`, the Pod, or `~/.kube/config`."""
    target = find_target(kubeconfig, context)
    credentials = Credentials(target)
    await credentials.load()
    try:
        route = _route(target.cluster)
    except ValueError as error:
        raise NodewardError(f"cannot use {target.source}: {error}") from None
    session = aiohttp.ClientSession(
        connector=route.connector, proxy=route.http_proxy, cookie_jar=aiohttp.DummyCookieJar()
    )
    async with session, contextlib.aclosing(credentials):
        yield Client(target, credentials, session, route)


def _route(cluster: Cluster) -> _Route:
    proxy = proxy_for(cluster)
    if proxy is None or proxy.scheme in ("http", "https"):
        return _Route(aiohttp.TCPConnector(), proxy.geturl() if proxy else None)
    if cluster.tls_server_name:  # the connector would check the certificate against another name
        raise ValueError("tls-server-name is not supported through a SOCKS proxy")
    import aiohttp_socks as socks

    connector = socks.ProxyConnector(
        host=proxy.hostname or "",
        port=proxy.port or 1080,
        username=urllib.parse.unquote(proxy.username or ""),
        password=urllib.parse.unquote(proxy.password or ""),
        rdns=True,  # the server's name may resolve only on the far side
    )
    failures = (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError)
    return _Route(connector, None, (aiohttp.ClientError, OSError, *failures))
