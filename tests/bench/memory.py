"""Resident memory, while Nodes, Services and endpoints come and go, and through a relist."""

import asyncio
import itertools
import statistics
import time

from tests.bench import population
from tests.bench.figures import Figure, ratio
from tests.bench.rig import in_flight, path_of, resident, say, until
from webhook._model.resources import ENDPOINT_SLICES, NAMESPACES, NODES, SERVICES

_SECONDS = 90
_STEPS_A_SECOND = 4
_LIFETIME = 20  # of a new Node or Service, in steps
_SLICES = 10  # that move in each step


def _newcomers(size, step):
    """A Node, and a Service with its slice, all under names that have not been seen before."""
    service = population.service(size, step % size.covered)
    service["metadata"]["name"] = f"s{size.services + step}"
    endpoints = population.endpoint_slice(size, size.services + step)
    endpoints["metadata"]["namespace"] = service["metadata"]["namespace"]
    return population.node(size, size.nodes + step), service, endpoints


async def _churn(rig, step):
    size = rig.size
    for manifest in _newcomers(size, step):
        await rig.create(manifest)
    if step >= _LIFETIME:
        for manifest in _newcomers(size, step - _LIFETIME):
            await rig.call("DELETE", path_of(manifest))
    numbers = (n * 7919 % size.services for n in range(step * _SLICES, (step + 1) * _SLICES))
    slices = (population.endpoint_slice(size, number, step + 1) for number in numbers)
    await in_flight(lambda manifest: rig.call("PUT", path_of(manifest), manifest), slices)


async def _relist(rig, server):
    def has_relisted():
        listed = [record["resource"] for record in server.logs("listed")]
        return all(listed.count(each.plural) > 1 for each in (NODES, SERVICES, ENDPOINT_SLICES))

    # A restarted API server has no history, so every watch gets a real 410, except one that saw
    # the very last write. Hence a write that none of them sees.
    await rig.call("POST", NAMESPACES.path(), {"metadata": {"generateName": "last-"}})
    rig.plane.api_server.kill()
    await asyncio.to_thread(rig.plane.start_api_server)
    await until(has_relisted, period=1)


async def measure(large, _small):
    async with large.serving() as server:
        samples, started = [], time.monotonic()
        for step in itertools.takewhile(
            lambda _: time.monotonic() - started < _SECONDS, itertools.count()
        ):
            await _churn(large, step)
            samples.append(resident(server))
            await asyncio.sleep(started + step / _STEPS_A_SECOND - time.monotonic())
        third = len(samples) // 3
        first, last = statistics.median(samples[:third]), statistics.median(samples[-third:])
        yield ratio("Memory under churn, last third to first", last, first, "MiB", most=1.02)
        say(f"restarting the API server, after {len(samples)} steps of churn")
        await _relist(large, server)
    yield Figure("Peak memory", large.peak, "MiB", most=220)
