"""Python's garbage collector stops the event loop, and every review with it."""

import asyncio
import gc
import itertools

from webhook._kube.watch import Caches

_NEVER = 2**30
_PERIOD = 1.0
_PERIODS_TO_A_FULL_ONE = 600  # these collections can keep the collector from ever starting its own


async def keep_collections_short(caches: Caches) -> None:
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)  # a cache that is filling holds no garbage
    try:
        await caches.wait_filled()
    finally:
        gc.set_threshold(young, middle, old)
    gc.freeze()  # modules and caches will live long, so no collection need walk them
    for period in itertools.count(1):
        # The collector starts when allocations outnumber frees. An update frees as much as it
        # allocates, so left alone it would come late, and find most of the cache among the young.
        await asyncio.sleep(_PERIOD)
        gc.collect(1 if period % _PERIODS_TO_A_FULL_ONE else 2)
