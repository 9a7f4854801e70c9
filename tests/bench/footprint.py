"""Start-up time, event-loop stalls, memory, and reading a dump."""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time

import msgspec

from tests.bench import population
from tests.bench.reviews import cordon_reviews
from tests.bench.rig import UNPACED, console, in_flight, memory, until
from webhook._kube.listing import ListPage
from webhook._model.resources import ENDPOINT_SLICES, NAMESPACES, NODES, SERVICES

_CHURN_MINUTES = 10
_CHURN_PERIOD = 0.5
_SLICE_RATE, _SLICE_SECONDS = 500, 60
_ANALYSES = {
    "plan": ("plan", "-l", "pool"),  # every node
    "check --survive zone": ("check", "--survive", "zone"),
}
_MEASURING = """
import os, sys, time
_, report, *command = sys.argv
started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
seconds = time.monotonic() - started
print(os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss, file=open(report, "w"))
"""


async def measure_start(large, _small, rounds, record):
    async def bare_list(resource):
        token = None
        while token != "":
            body = await large.call("GET", f"{resource.path()}?limit=500&continue={token or ''}")
            token = msgspec.json.decode(body, type=ListPage).metadata.continue_

    for _ in range(rounds):
        started = time.monotonic()
        await asyncio.gather(*map(bare_list, (NODES, SERVICES, ENDPOINT_SLICES)))
        record("bare list s", time.monotonic() - started)
        async with large.serving() as server:
            record("start to ready s", server.start_seconds)


@contextlib.contextmanager
def _stalls(server, body, during, record):
    """Sends reviews all the while, and records the worst of them and of the loop's stalls."""
    stop, latencies, started = threading.Event(), [], time.monotonic()

    def ask():
        while not stop.wait(0.05):
            sent = time.monotonic()
            assert server.post("/validate", body)[0] == 200
            latencies.append(time.monotonic() - sent)

    asker = threading.Thread(target=ask)
    asker.start()
    try:
        yield
        assert asker.is_alive()
    finally:
        stop.set()
        asker.join()
    stalls = [each for each in server.logs("stall") if each["at"] > started]
    for clock in ("wall", "cpu"):
        record(
            f"stall in a {during}, {clock} ms", 1000 * max((s[clock] for s in stalls), default=0)
        )
    record(f"slowest review in a {during} ms", 1000 * max(latencies))


async def measure_stalls(large, _small, rounds, record):
    body = next(cordon_reviews(large))
    async with large.serving(*UNPACED, module="tests.bench.stall_probe") as server:
        for number in range(rounds):
            async with large.watching() as writes:
                with _stalls(server, body, "fan-out", record):
                    await large.cordon(1, on=number % 2 == 0)
                    await large.written(server, writes)

            # A restarted API server has no history, so every watch gets a real 410, except one
            # that saw the very last write. Hence a write that none of them sees.
            await large.call("POST", NAMESPACES.path(), {"metadata": {"generateName": "last-"}})
            large.plane.api_server.kill()
            await asyncio.to_thread(large.plane.start_api_server)
            with _stalls(server, body, "relist", record):
                await until(lambda n=number: _has_relisted(server, n + 1), period=1)
                await large.quiet(server)
        await large.cordon(1, on=False)
        await large.quiet(server)
        record("peak memory, with relists MiB", memory(server.process.child.pid, "VmHWM"))


async def measure_slices(large, _small, _rounds, record):
    """Every update moves all of a slice's endpoints. A fifth are of Services that are covered."""
    size, body, total = large.size, next(cordon_reviews(large)), _SLICE_RATE * _SLICE_SECONDS
    # Made beforehand, so that making them takes no CPU from the API server.
    updates = []
    for count in range(total):
        manifest = population.endpoint_slice(size, count * 7919 % size.services, time.time_ns())
        path = ENDPOINT_SLICES.path(manifest["metadata"]["namespace"], manifest["metadata"]["name"])
        updates.append((count / _SLICE_RATE, path, json.dumps(manifest)))

    async def update(item):
        due, path, data = item
        await asyncio.sleep(started + due - time.monotonic())
        await large.call("PUT", path, data)

    async with large.serving(module="tests.bench.stall_probe") as server:
        with _stalls(server, body, "slice churn", record):
            started = time.monotonic()
            await in_flight(update, updates)
            record("slice updates/s", total / (time.monotonic() - started))
        await large.quiet(server)
        record("peak memory, with slice churn MiB", memory(server.process.child.pid, "VmHWM"))


def _has_relisted(server, times):
    listed = [record["resource"] for record in server.logs("listed")]
    return all(listed.count(each.plural) > times for each in (NODES, SERVICES, ENDPOINT_SLICES))


async def measure_churn(large, _small, _rounds, record):
    """Twice a second one node leaves and a new one, with a new name, joins."""
    async with large.serving() as server:
        pid, samples, started = server.process.child.pid, [], time.monotonic()
        first = large.size.nodes
        steps = int(_CHURN_MINUTES * 60 / _CHURN_PERIOD)
        console.print(f"{_CHURN_MINUTES} minutes of node churn")
        for step in range(steps + 20):
            if step < steps:
                await large.create(population.node(large.size, first + step))
                samples.append(memory(pid, "VmRSS"))
            if step >= 20:
                await large.call("DELETE", NODES.path(name=f"n{first + step - 20}"))
            await asyncio.sleep(started + step * _CHURN_PERIOD - time.monotonic())
        minute = steps // _CHURN_MINUTES
        record("memory in the first minute of churn MiB", statistics.median(samples[:minute]))
        record("memory in the last minute of churn MiB", statistics.median(samples[-minute:]))
        record("peak memory, with churn MiB", memory(pid, "VmHWM"))


def run_program(*command, codes=(0,), **options):
    """The seconds and the peak MiB that a program takes."""
    # Linux starts a child's peak at its parent's size, so the parent must be a small one.
    with tempfile.NamedTemporaryFile("r") as report:
        parent = [sys.executable, "-I", "-S", "-c", _MEASURING, report.name, *command]
        subprocess.run(parent, check=True, **{"stdout": subprocess.DEVNULL, **options})
        code, seconds, peak = map(float, report.read().split())
    assert code in codes, command
    return seconds, peak / 1024


async def measure_files(large, _small, rounds, record):
    dumps = {kind: large.plane.folder / f"dump.{kind}" for kind in ("json", "yaml")}
    for kind, path in dumps.items():
        with path.open("w") as file:
            run_program(
                "kubectl",
                "get",
                "nodes,svc,endpointslices,daemonsets,l2advertisements",
                "-A",
                "-o",
                kind,
                stdout=file,
                env=large.plane.env,
            )
        record(f"{kind} dump MiB", path.stat().st_size / 2**20)
    status = [sys.executable, "-m", "webhook", "status", "-f"]
    load = "import json, sys; json.load(open(sys.argv[1]))"
    for _ in range(rounds):
        record("json.load s", run_program(sys.executable, "-c", load, dumps["json"])[0])
        record("status -f json s", run_program(*status, dumps["json"])[0])
        for name, command in _ANALYSES.items():
            arguments = [sys.executable, "-m", "webhook", *command, "-f", dumps["json"]]
            record(f"{name} s", run_program(*arguments, codes=(0, 1))[0])
    seconds, peak = run_program(*status, dumps["yaml"])
    record("status -f yaml s", seconds)
    record("status -f yaml MiB", peak)
