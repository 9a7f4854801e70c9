"""From a cordon until every Service that it affects has its new hash."""

import statistics
import time

from tests.bench.figures import ratio
from tests.bench.rig import UNPACED, in_flight, until
from webhook._model.resources import SERVICES

_TURNS = 6  # the API server's time can double from one to the next, so the figure is a mean


async def _until_written(writes, work):
    writes.clear()
    started = time.monotonic()
    await work
    # No scrape tells when it is over, since a scrape is work for the server too.
    await until(lambda: writes and time.monotonic() - writes[-1][0] > 1)
    return writes[-1][0] - started


async def _patch_each(rig, keys, value):
    """Under nodeward's field manager, so that the webhooks skip these writes as they do its own."""
    patch = {"metadata": {"annotations": {"bench": value}}}
    paths = (f"{SERVICES.path(*key)}?fieldManager=nodeward" for key in keys)
    await in_flight(lambda path: rig.call("PATCH", path, patch), paths)


async def measure(large, _small):
    ours, bare = [], []
    async with (
        large.restoring([0]),
        large.serving(*UNPACED),
        large.watching(SERVICES) as writes,
    ):
        for turn in range(_TURNS):
            ours.append(await _until_written(writes, large.cordon(0, on=turn % 2 == 0)))
            keys = {key for _, key in writes}
            bare.append(await _until_written(writes, _patch_each(large, keys, str(turn))))
    means = statistics.mean(ours), statistics.mean(bare)
    yield ratio(f"Fan-out to {len(keys):,} Services", *means, "s", most=1.3)
