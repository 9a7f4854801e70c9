"""How quickly, and how often, hashes are written."""

import asyncio
import itertools
import signal
import statistics
import time

from tests.bench import population
from tests.bench.rig import UNPACED, in_flight, until
from webhook._model.objects import Key
from webhook._model.resources import ENDPOINT_SLICES, NODES, SERVICES

_serial = itertools.count(1)
_SINGLES = 30
# The API server's CPU time can double from one fan-out to the next, probably when it collects
# garbage. So a round takes the mean of several, of nodeward's and of the bare ones alike.
_FAN_OUTS = 6


async def _one_change(rig, writes):
    """Move one Local Service's endpoints. Returns the seconds until its new hash is seen."""
    key, seen = Key(population.NAMESPACES[1], "s1"), len(writes)
    endpoints = population.endpoint_slice(rig.size, 1, next(_serial))["endpoints"]
    started = time.monotonic()
    await rig.call("PATCH", ENDPOINT_SLICES.path(key.namespace, "s1-a"), {"endpoints": endpoints})
    await until(lambda: any(each == key for _, each in writes[seen:]), period=0.02)
    return next(when for when, each in writes[seen:] if each == key) - started


async def _fan_out(rig, server, writes, number, on):
    writes.clear()
    started = time.monotonic()
    await rig.cordon(number, on)
    await rig.written(server, writes)
    return writes[-1][0] - started


async def _bare_fan_out(rig, writes, keys):
    writes.clear()
    started = time.monotonic()
    await in_flight(lambda key: bare_patch(rig, key), keys)
    await until(lambda: len(writes) >= len(keys))
    return writes[-1][0] - started


async def bare_patch(rig, key):
    started = time.monotonic()
    await rig.call(
        "PATCH", SERVICES.path(*key), {"metadata": {"annotations": {"bench": str(next(_serial))}}}
    )
    return time.monotonic() - started


async def measure(large, _small, rounds, record):
    for number in range(rounds):
        async with large.serving(*UNPACED) as server, large.watching() as writes:
            times = [
                await _fan_out(large, server, writes, number, on=turn % 2 == 0)
                for turn in range(_FAN_OUTS)
            ]
            affected = {key for _, key in writes}
            record("Services in a fan-out", len(affected))
            record("fan-out s", statistics.mean(times))

            writes.clear()
            await large.cordon(number)
            await until(lambda: len(writes) > 50, period=0.01)
            record("one change during a fan-out ms", 1000 * await _one_change(large, writes))
            await large.written(server, writes)
            await _fan_out(large, server, writes, number, on=False)

            times = [await _one_change(large, writes) for _ in range(_SINGLES)]
            record("one change ms", 1000 * statistics.median(times))

            for on in (True, False):
                writes.clear()
                await in_flight(lambda n, on=on: large.cordon(n, on), range(100, 200))
                await large.written(server, writes)
                if on:
                    record(
                        "writes per Service in a burst", len(writes) / len({k for _, k in writes})
                    )

        async with large.watching() as writes:
            times = [await _bare_fan_out(large, writes, affected) for _ in range(_FAN_OUTS)]
            record("bare fan-out s", statistics.mean(times))
            times = []
            for _ in range(_SINGLES):
                times.append(await bare_patch(large, min(affected)))
                await asyncio.sleep(0.02)  # as idle as `_one_change` leaves it
            record("bare PATCH ms", 1000 * statistics.median(times))


async def measure_heartbeats(large, _small, _rounds, record):
    async def beat(number):
        conditions = population.node(large.size, number)["status"]["conditions"]
        conditions[-1]["message"] = f"beat {next(_serial)}"
        await large.call(
            "PATCH", NODES.path(name=f"n{number}/status"), {"status": {"conditions": conditions}}
        )

    async with large.serving() as server:
        before = server.metric("reviews_total", kind="Node"), server.metric("writes_total")
        await in_flight(beat, range(large.size.nodes))
        await large.quiet(server)
        record(
            "reviews for 5,000 heartbeats", server.metric("reviews_total", kind="Node") - before[0]
        )
        record("writes for 5,000 heartbeats", server.metric("writes_total") - before[1])


async def measure_takeover(_large, small, rounds, record):
    """From the leader's end, in the middle of a fan-out, until the last hash is right."""
    for number, fate in enumerate([signal.SIGKILL, signal.SIGTERM] * rounds):
        async with small.serving() as leader, small.watching() as writes:
            follower = small.launch().wait_ready()
            try:
                await small.cordon(number // 2, on=number % 2 == 0)
                await until(lambda: writes, period=0.002)
                leader.signal(fate)
                ended = time.monotonic()
                await until(lambda f=follower: f.logs("became the leader"))
                await small.quiet(follower)
                assert follower.metric("writes_total", controller="hash", result="ok")
                record(f"takeover after {fate.name} s", writes[-1][0] - ended)
            finally:
                follower.process.kill()
