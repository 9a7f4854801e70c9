"""Running one piece of work against a cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from webhook._kube.client import Client

T = TypeVar("T")


def with_cluster(
    kubeconfig: str | None, context: str | None, work: "Callable[[Client], Awaitable[T]]"
) -> T:
    # The client is slow to import, and help, completion and files never need it.
    from webhook._kube.client import connect

    async def run() -> T:
        async with connect(kubeconfig, context) as client:
            return await work(client)

    return asyncio.run(run())
