"""The one module that touches the `kubernetes` package: credentials in, bytes out."""

import asyncio
import contextlib
import logging
import os
import time
import urllib.parse
import urllib.request
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import msgspec
from kubernetes.aio import config as kube_config
from kubernetes.aio.client import ApiClient, Configuration
from kubernetes.aio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from webhook._kube.errors import KubeError, NotFoundError, UnreachableError, api_error
from webhook._model import names
from webhook._model.decoding import decoder
from webhook._model.errors import NodewardError
from webhook._model.resources import Json
from webhook._rules.text import one_line

log = logging.getLogger(__name__)

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_TIMEOUT = 15.0
_CREDENTIALS_REFRESH = 60.0  # as client-go rereads a token file
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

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


class Client:
    def __init__(self, api: Any, namespace: str) -> None:
        self._api = api
        self.namespace = namespace  # of the kubeconfig's context, or of the Pod

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        timeout: float = _TIMEOUT,
    ) -> Reply:
        if method in ("POST", "PUT", "PATCH"):
            query = {"fieldManager": names.NAME, **(query or {})}
        limit = aiohttp.ClientTimeout(total=timeout)
        with self._translating_errors():
            async with await self._send(method, path, query, body, content_type, limit) as response:
                await _raise_for_status(response)
                return Reply(await response.read(), response.headers.getall("Warning", []))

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
        with self._translating_errors():
            async with asyncio.timeout(min(silence, _TIMEOUT)):
                response = await self._send("GET", path, query, None, JSON, limit)
            async with response:
                await _raise_for_status(response)
                # Not by lines: aiohttp gives up on one that outgrows its buffer.
                yield response.content.iter_any()

    async def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: object,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        _, url, headers, _, _ = await self._api.param_serialize(
            method,
            urllib.parse.quote(path),
            query_params=list((query or {}).items()),
            header_params={"Accept": JSON, "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        answer = await self._api.call_api(method, url, headers, body, _request_timeout=timeout)
        response: aiohttp.ClientResponse = answer.response
        return response

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            cause = "timed out" if isinstance(error, TimeoutError) else one_line(str(error), 200)
            host = self._api.configuration.host
            raise UnreachableError(f"cannot reach the API server at {host}: {cause}") from None


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.status >= 300:
        retry_after = response.headers.get("Retry-After", "")
        raise api_error(await response.read(), response.status, retry_after)


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | None, context: str | None) -> AsyncIterator[Client]:
    """Credentials come from the flags, else `KUBECONFIG`, the Pod, or `~/.kube/config`."""
    configuration = Configuration()
    # Python 3.13 rejects CAs that lack extensions which kubectl has never asked for.
    configuration.disable_strict_ssl_verification = True
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    paths = paths or "~/.kube/config"
    try:
        if in_cluster:
            kube_config.load_incluster_config(configuration)
            namespace = _pod_namespace()
        else:
            namespace = await _load_kubeconfig(paths, context, configuration)
        configuration.client_session_kwargs = {"trust_env": _uses_proxy(configuration.host)}
        api = ApiClient(configuration)
    except NodewardError:
        raise
    except Exception as error:  # the loader lets a malformed file raise whatever it will
        source = "the Pod's ServiceAccount" if in_cluster else f"kubeconfig {paths}"
        raise NodewardError(f"cannot use {source}: {' '.join(str(error).split())}") from None
    api.user_agent = names.NAME
    async with api:
        yield Client(api, namespace)


async def _load_kubeconfig(paths: str, context: str | None, configuration: Any) -> str:
    found = [path for path in paths.split(os.pathsep) if path and _is_file(path)]
    if not found:
        raise NodewardError(f"no kubeconfig at {paths}: pass --kubeconfig or set KUBECONFIG")
    merged = KubeConfigMerger(os.pathsep.join(found))
    # The first file to name a context wins, as for kubectl. The library would take the last.
    current = filter(None, (each.get("current-context") for each in merged.config_files.values()))
    if not (context := context or next(current, None)):
        raise NodewardError(f"kubeconfig {paths} has no current context: pass --context")
    loader = KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
    await loader.load_and_set(configuration)
    loaded = time.monotonic()

    async def refresh(configuration: Any) -> None:
        # Left alone, the library would keep a plugin's or a file's first token for ever.
        nonlocal loaded
        if time.monotonic() - loaded > _CREDENTIALS_REFRESH:
            loaded = time.monotonic()
            try:
                await loader.load_and_set(configuration)
            except Exception as error:
                log.warning("cannot refresh credentials", extra={"error": error})

    configuration.refresh_api_key_hook = refresh
    return str(loader.current_context["context"].get("namespace") or "default")


def _is_file(path: str) -> bool:
    return Path(path).expanduser().exists()


def _pod_namespace() -> str:
    return _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else "default"


def _uses_proxy(server: str) -> bool:
    """Like kubectl, never send loopback traffic to a proxy."""
    url = urllib.parse.urlsplit(server)
    host = url.hostname or ""
    loopback = host in ("localhost", "::1") or host.startswith("127.")
    return not loopback and url.scheme in urllib.request.getproxies()
