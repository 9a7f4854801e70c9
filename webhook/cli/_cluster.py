"""Running one piece of work against a cluster."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from webhook._kube.client import Client

T = TypeVar("T")


def with_cluster(
    kubeconfig: str | None, context: str | None, work: "Callable[[Client], Awaitable[T]]"
) -> T:
    # The client takes most of a second to import, which help, completion and files never need.
    from webhook._kube.client import connect

    async def run() -> T:
        async with connect(kubeconfig, context) as client:
            return await work(client)

    # A credential plugin's failure is only logged by the client library.
    logging.basicConfig(format="warning: %(message)s", level=logging.ERROR)
    return asyncio.run(run())
