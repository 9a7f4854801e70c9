"""What the largest objects that a tenant can store cost a replica, in memory and in CPU."""

import asyncio
import contextlib
import json
import os
import time
from pathlib import Path

from tests.bench.rig import UNPACED, in_flight, memory, until
from tests.support.objects import daemon_set, endpoint_slice, node, service
from tests.support.reviews import review
from webhook._model.resources import DAEMON_SETS, ENDPOINT_SLICES, EVENTS, NAMESPACES, SERVICES

_TENANT = "tenant"
_PADDING = "x" * 250_000
_LABELS = {f"label-{number}": "" for number in range(20_000)}


def _service(number, *, labels=None, selector=None, **values):
    manifest = service(f"s{number}", "ClusterIP", namespace=_TENANT, **values)
    manifest["metadata"]["labels"], manifest["spec"]["selector"] = labels, selector
    return manifest


def _at_the_limits(number):
    """Just small enough to be kept whole, with a selector that no other Service shares."""
    labels = {f"{'k' * 56}-{n}": "v" * 63 for n in range(64)}
    terms = ",".join(f"k{number}-{n}" for n in range(290))
    return _service(number, labels=labels, selector=labels, node_selector=terms)


def _slice(number):
    manifest = endpoint_slice(f"s{number}", "n0", namespace=_TENANT)
    [endpoint] = manifest["endpoints"]
    manifest["endpoints"] = [
        endpoint
        | {"nodeName": f"{number}-{n}".ljust(253, "n"), "targetRef": {"name": f"{n:p<253}"}}
        for n in range(1000)
    ]
    return manifest


# How many objects there are, and how to make each.
_HOARDS = {
    "1,000 unrelated annotations of 250 kB": (
        1000,
        lambda n: _service(n, annotations={"a": _PADDING}),
    ),
    "1,000 node selectors of 250 kB": (1000, lambda n: _service(n, node_selector=_PADDING)),
    "130 Services with 20,000 labels": (130, lambda n: _service(n, labels=_LABELS)),
    "130 Pod selectors of 20,000 labels": (130, lambda n: _service(n, selector=_LABELS)),
    "130 DaemonSets that select 20,000 labels": (
        130,
        lambda n: daemon_set(f"d{n}", _TENANT, nodeSelector=_LABELS),
    ),
    "500 Services at every limit": (500, _at_the_limits),
    "100 of the largest slices": (100, _slice),
}


def _cpu_seconds(server):
    fields = Path(f"/proc/{server.process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextlib.asynccontextmanager
async def _stored(rig, manifests):
    await in_flight(rig.create, manifests)
    try:
        yield
    finally:
        for resource in (SERVICES, DAEMON_SETS, ENDPOINT_SLICES, EVENTS):
            await rig.call("DELETE", resource.path(_TENANT))


def _deep_bodies():
    """The deepest review that a stored Node can cause, and a made-up one."""
    chain = '{"f:a":' * 9000 + "{}" + "}" * 9000
    fields = "{" + ",".join(f'"f:{n}":{chain}' for n in range(20)) + "}"
    stored = node("n0")
    stored["metadata"]["managedFields"] = [{"manager": "m", "fieldsV1": "DEEP"}]
    text = json.dumps(review("UPDATE", stored, stored, dryRun=True))
    yield "3 MB of deep managedFields", text.replace('"DEEP"', fields), 200
    yield "6 MB of brackets", text.replace('"DEEP"', "[" * 1_500_000 + "]" * 1_500_000), 400


async def _measure_reviews(server, record):
    for name, body, expected in _deep_bodies():
        before = _cpu_seconds(server)
        status, text = await asyncio.to_thread(server.post, "/validate", body)
        assert status == expected, text
        record(f"CPU for a review with {name} ms", 1000 * (_cpu_seconds(server) - before))


async def _measure_edits(rig, record):
    """How long an outage's Event takes to come, after 400 edits with 32 problems each."""
    noisy, quiet = (service(name, namespace=_TENANT) for name in ("noisy", "quiet"))
    async with _stored(rig, [noisy, quiet]):

        async def annotate(name, key, value):
            patch = {"metadata": {"annotations": {f"nodeward.io/{key}": value}}}
            await rig.call("PATCH", SERVICES.path(_TENANT, name), patch)

        for edit in range(400):
            await annotate("noisy", "dns-names", ",".join(f"_{edit}-{n}" for n in range(32)))
        started = time.monotonic()
        await annotate("quiet", "node-selector", "no-such-label")
        await until(lambda: "NoEligibleNodes" in rig.cluster.reasons("quiet", _TENANT))
        record("an outage's Event after 400 edits ms", 1000 * (time.monotonic() - started))
        record("Events for 400 edits", len(rig.cluster.events("noisy", _TENANT)))


async def measure(_large, small, rounds, record):
    await small.call("POST", NAMESPACES.path(), {"metadata": {"name": _TENANT}})
    for _ in range(rounds):
        async with small.serving() as server:
            record("memory without a tenant MiB", memory(server.process.child.pid, "VmHWM"))
            await _measure_reviews(server, record)
            await _measure_edits(small, record)
    for name, (count, make) in _HOARDS.items():
        async with _stored(small, map(make, range(count))):
            for _ in range(rounds):
                async with small.serving(*UNPACED) as server:
                    pid = server.process.child.pid
                    record(f"peak memory, with {name} MiB", memory(pid, "VmHWM"))
                    record(f"CPU to start, with {name} s", _cpu_seconds(server))
