"""100 nodes drained at once, up to the moment when each has its exclude label."""

import asyncio
import contextlib
import math
import statistics
import time

from tests.bench import population
from tests.bench.figures import Figure
from tests.bench.rig import UNPACED, in_flight, until
from tests.support.cluster import SYSTEM
from tests.support.objects import EXCLUDE
from webhook._model.resources import NODES

_NODES = range(100)
_PODS = 5  # on each, beside its hold Pod
_PATIENCE = 30


async def _drain(rig, number, pods, began):
    """kubectl's first steps. Returns how many evictions were not held."""
    await rig.cordon(number)
    holds = await rig.pods(SYSTEM, f"?resourceVersion=0&fieldSelector=spec.nodeName%3Dn{number}")
    began[f"n{number}"] = time.monotonic()
    return sum(await asyncio.gather(*map(rig.evict, pods + holds)))


async def measure(large, _small):
    placed = {n: pods[:_PODS] for n, pods in population.pods_on(large.size, _NODES).items()}
    async with large.serving(*UNPACED):  # so that no writes are left over from another part
        pass
    async with (
        large.restoring(_NODES),
        large.serving() as server,
        large.watching(NODES, f"labelSelector={EXCLUDE}") as writes,
    ):
        await in_flight(large.create, (pod for pods in placed.values() for pod in pods))
        failed, began = await large.failed_reviews(), {}
        # Each kubectl would have one connection, and this client needs one for each request.
        await asyncio.gather(*(large.call("GET", "/version") for _ in range(len(_NODES) * _PODS)))
        started = time.monotonic()
        admitted = sum(await asyncio.gather(*(_drain(large, *e, began) for e in placed.items())))
        with contextlib.suppress(TimeoutError):
            await until(lambda: len({key for _, key in writes}) == len(_NODES), timeout=_PATIENCE)
        failed = await large.failed_reviews() - failed
        given_up = round(server.metric("internal_errors_total"))

    labelled = {key.name: when for when, key in reversed(writes)}
    waits = [labelled.get(name, math.inf) - when for name, when in began.items()]
    basis = (
        f"median {statistics.median(waits):.2f} s;"
        f" the last {max(labelled.values()) - started:.2f} s after the first cordon"
    )
    yield Figure("100 drains: the slowest label", max(waits), "s", basis, most=2)
    basis = f"{failed} at the API server, {given_up} in nodeward; {admitted} evictions got through"
    yield Figure("100 drains: reviews that timed out", failed + given_up, basis=basis, most=0)
