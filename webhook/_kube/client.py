"""The API client that the rest of nodeward uses: a path in, bytes out."""

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from webhook._kube.errors import KubeError, NotFoundError, TooLargeError
from webhook._model import names
from webhook._model.decoding import decoder
from webhook._model.resources import Json

if TYPE_CHECKING:
    from webhook._kube.adapter import Adapter

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_TIMEOUT = 15.0
_WRITES = ("POST", "PUT", "PATCH")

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
    def __init__(self, adapter: "Adapter", namespace: str) -> None:
        self._adapter = adapter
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
        max_bytes: int | None = None,
    ) -> Reply:
        if method in _WRITES:
            query = {"fieldManager": names.NAME, **(query or {})}
        with self._adapter.translating_errors():
            async with (
                asyncio.timeout(timeout),
                await self._adapter.send(method, path, query, body, content_type) as response,
            ):
                data = await _read(response.content.iter_any(), max_bytes)
                return Reply(data, response.headers.getall("Warning", []))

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
        with self._adapter.translating_errors():
            async with asyncio.timeout(min(silence, _TIMEOUT)):
                response = await self._adapter.send("GET", path, query, None, JSON, silence)
            async with response:
                # Not by lines: aiohttp gives up on one that outgrows its buffer.
                yield response.content.iter_any()


async def _read(chunks: AsyncIterator[bytes], limit: int | None) -> bytes:
    body = io.BytesIO()  # unlike a join, this never holds two copies
    async for chunk in chunks:
        body.write(chunk)
        if limit and body.tell() > limit:
            raise TooLargeError(f"the API server's answer is over {limit} bytes")
    return body.getvalue()


@contextlib.asynccontextmanager
async def connect(kubeconfig: str | None, context: str | None) -> AsyncIterator[Client]:
    """Credentials come from the flags, else `KUBECONFIG`, the Pod, or `~/.kube/config`."""
    # The `kubernetes` package is slow to import, and commands that read only files never need it.
    from webhook._kube.adapter import Adapter
    from webhook._kube.kubeconfig import find_target

    target = find_target(kubeconfig, context)
    async with contextlib.aclosing(Adapter(target)) as adapter:
        await adapter.load()
        yield Client(adapter, target.namespace)
