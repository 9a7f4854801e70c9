"""Concurrent requests, for a caller that closes its client when one of them fails."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def concurrently(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but a failure is raised only once all the work has ended.

    A request that is still connecting when its client is closed leaks its socket.
    """
    results = []
    for each in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(each, BaseException):
            raise each
        results.append(each)
    return results
