"""A list in pages, so that neither side ever holds a whole cluster's JSON."""

from collections.abc import AsyncIterator

import msgspec

from webhook._kube.client import Client, Query
from webhook._kube.errors import KubeError
from webhook._model.decoding import decoder
from webhook._model.wire import Shape

_PAGE_SIZE = 500  # client-go's
_PAGE_TIMEOUT = 60.0  # the API server's own


class _ListMetadata(Shape):
    resource_version: str = ""
    continue_: str = msgspec.field(default="", name="continue")


class ListPage(Shape):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


_decode_page = decoder(ListPage)


async def pages(client: Client, path: str, query: Query | None = None) -> AsyncIterator[ListPage]:
    # No resourceVersion: with "0" the API server ignores the limit and may serve an old list.
    query = {**(query or {}), "limit": _PAGE_SIZE}
    while True:
        reply = await client.request("GET", path, query=query, timeout=_PAGE_TIMEOUT)
        try:
            page = _decode_page(reply.body)
        except msgspec.DecodeError as error:
            raise KubeError(f"the answer to {path} is not a list: {error}") from None
        yield page
        if not page.metadata.continue_:
            return
        query = {**query, "continue": page.metadata.continue_}


async def items(
    client: Client, path: str, query: Query | None = None
) -> AsyncIterator[msgspec.Raw]:
    async for page in pages(client, path, query):
        for item in page.items or ():
            yield item
