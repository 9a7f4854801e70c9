"""The guard: retries of held evictions, and how soon a leaving node gets its label."""

import asyncio
import contextlib
import json
import re
import statistics
import time

import aiohttp

from tests.bench import population
from tests.bench.reviews import TURNS, peer, rate
from tests.bench.rig import UNPACED, in_flight, until
from tests.bench.writes import bare_patch
from tests.support.objects import EXCLUDE
from tests.support.reviews import eviction
from webhook._model.objects import Key
from webhook._model.resources import NODES, PODS

_HELD_NODES = range(1000, 1100)
_PODS_A_NODE = 5
_NAMESPACE = population.NAMESPACES[0]
_SAMPLES = 8


@contextlib.asynccontextmanager
async def _pods_on(rig, numbers):
    """Yields the Pods' names, by node."""
    pods = {n: [f"pod-{n}-{each}" for each in range(_PODS_A_NODE)] for n in numbers}
    spec = {"containers": [{"name": "a", "image": "a"}], "terminationGracePeriodSeconds": 0}
    await in_flight(
        rig.create,
        (
            PODS.new({"name": name, "namespace": _NAMESPACE}, spec=spec | {"nodeName": f"n{n}"})
            for n, names in pods.items()
            for name in names
        ),
    )
    yield pods
    await rig.call("DELETE", PODS.path(_NAMESPACE))


async def _evict(rig, pod):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    try:
        await rig.call("POST", f"{PODS.path(_NAMESPACE, pod)}/eviction", body)
    except aiohttp.ClientResponseError as error:
        if error.status == 429:
            return
        raise
    raise AssertionError(f"{pod} was not held")


async def _reads(rig):
    """The API server's own count of the Pods and Nodes that it has been asked for by name."""
    pattern = r'(?m)^apiserver_request_total{.*resource="(?:pods|nodes)".*verb="GET".*} (\S+)'
    return sum(map(float, re.findall(pattern, (await rig.call("GET", "/metrics")).decode())))


async def _restore(rig, server, numbers):
    await in_flight(lambda number: rig.cordon(number, on=False), numbers)
    await until(lambda: not server.metric("guard_excluded_seconds"), period=0.5)
    await rig.quiet(server)


async def measure_retries(large, small, rounds, record):
    async with (
        _pods_on(large, _HELD_NODES) as pods,
        large.serving(*UNPACED, "--traffic-delay=1h", "--max-hold=1h") as server,
    ):
        names = [name for each in pods.values() for name in each]
        bodies = [json.dumps(eviction(name, _NAMESPACE)) for name in names]
        await in_flight(large.cordon, _HELD_NODES)
        await large.quiet(server)
        with peer(small, "fastapi", bodies[0]) as fastapi:
            for _ in range(rounds):
                await in_flight(lambda name: _evict(large, name), names)
                await large.quiet(server)
                reads = await _reads(large)
                for _ in range(TURNS):
                    for name, each, expected in (
                        ("fastapi", fastapi, "allowed"),
                        ("held", server, "429"),
                    ):
                        found = rate(large, each, "/validate", bodies, expected)
                        record(f"{name} evictions/s", found)
                record("API reads for those retries", await _reads(large) - reads)
        await _restore(large, server, _HELD_NODES)


async def _until_labelled(rig, number, pod):
    """The seconds from sending a node's first eviction until a watch shows its label."""
    query = f"?watch=1&fieldSelector=metadata.name%3Dn{number}&resourceVersion=0"
    async with rig.session.get(NODES.path() + query) as watch:
        await watch.content.readline()
        started = time.monotonic()
        evicting = asyncio.create_task(_evict(rig, pod))
        async for line in watch.content:
            if EXCLUDE in json.loads(line)["object"]["metadata"]["labels"]:
                seconds = time.monotonic() - started
                await evicting
                return seconds
    raise AssertionError("the watch ended")


async def measure_exclusion(large, _small, _rounds, record):
    numbers, other = range(2000, 2000 + 2 * _SAMPLES), Key(population.NAMESPACES[-1], "s9999")
    times = {name: [] for name in ("idle", "idle PATCH", "fan-out", "fan-out PATCH")}
    async with (
        _pods_on(large, numbers) as pods,
        large.serving(*UNPACED, "--traffic-delay=1s") as server,
        large.watching() as writes,
    ):
        for number in numbers:
            when = ("idle", "fan-out")[number % 2]
            writes.clear()
            await large.cordon(number)
            if when == "idle":
                await large.written(server, writes)
            else:
                await until(lambda: len(writes) > 50, period=0.01)
            times[f"{when} PATCH"].append(await bare_patch(large, other))
            times[when].append(await _until_labelled(large, number, pods[number][0]))
            await large.written(server, writes)
        await _restore(large, server, numbers)
    for name, seconds in times.items():
        record(f"exclusion, {name} ms", 1000 * statistics.median(seconds))
