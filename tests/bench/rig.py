"""A seeded cluster, a quick client for it, and a watch that sees each hash arrive."""

import asyncio
import contextlib
import json
import re
import sys
import time
from collections import defaultdict

import aiohttp
import msgspec
from rich.console import Console
from rich.progress import track

from tests.bench import population
from tests.support.cluster import KINDS, SYSTEM, Cluster
from tests.support.server import Server, bind_flags, free_ports
from webhook._model.resources import (
    CRDS,
    DNS_ENDPOINTS,
    LEASES,
    METALLB_L2_ADVERTISEMENTS,
    NAMESPACES,
    NODES,
    SERVICES,
    WEBHOOK_CONFIGURATIONS,
)
from webhook._model.wire import WireObject
from webhook._sandbox.sample import stand_in_crd

IN_FLIGHT = 8
UNPACED = ("--load-balancer-interval=0s", "--kube-api-qps=0")
EVERYTHING = (
    "--enforce",
    "--guard-drains",
    "--gate-joining-nodes",
    f"--dns-domain={population.DOMAIN}",
)
console = Console(stderr=True)


class _Event(msgspec.Struct):
    object: WireObject


async def until(condition, period=0.05, timeout=600):
    async with asyncio.timeout(timeout):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(period)


async def in_flight(work, items):
    items = iter(items)

    async def worker():
        for item in items:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(IN_FLIGHT)))


class Rig:
    def __init__(self, size, plane):
        self.size, self.plane, self.cluster = size, plane, Cluster(plane)
        self.session = aiohttp.ClientSession(
            plane.url,
            connector=aiohttp.TCPConnector(ssl=plane.api.tls, limit=0),
            headers={"Authorization": f"Bearer {plane.api.token}"},
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
        )
        self.flags = ()  # given to every server
        self._launched = 0

    async def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = body if body is None or isinstance(body, str) else json.dumps(body)
        async with self.session.request(
            method, path, data=data, headers={"Content-Type": kind}
        ) as answer:
            return await answer.read()

    async def create(self, manifest):
        await self.call(
            "POST",
            KINDS[manifest["kind"]].path(manifest["metadata"].get("namespace", "")),
            manifest,
        )

    async def cordon(self, number, on=True):
        await self.call("PATCH", NODES.path(name=f"n{number}"), {"spec": {"unschedulable": on}})

    async def seed(self):
        size = self.size
        for name in population.NAMESPACES:
            await self.call("POST", NAMESPACES.path(), {"metadata": {"name": name}})
        for resource in (DNS_ENDPOINTS, METALLB_L2_ADVERTISEMENTS):
            await self.call("POST", CRDS.path(), stand_in_crd(resource))
            await until(lambda r=resource: self.cluster.find(r.path()))
        for make, count in (
            (population.advertisement, population.ADVERTISEMENTS),
            (population.daemon_set, population.DAEMON_SETS * size.nodes // population.LARGE.nodes),
            (population.node, size.nodes),
            (population.service, size.services),
            (population.endpoint_slice, size.services),
        ):
            label = f"{size.name}: {count} of {make.__name__}"
            numbers = track(range(count), label, console=console)
            await in_flight(self.create, (make(size, number) for number in numbers))
        console.print(f"{size.name}: first hashes, records and verdicts")
        async with self.serving(*UNPACED, f"--dns-domain={population.DOMAIN}"):
            pass

    def launch(self, *flags, ports=None, module="webhook"):
        """With nothing but addresses and credentials, unless `flags` say more."""
        ports = ports or free_ports()
        self._launched += 1
        command = [
            sys.executable,
            "-m",
            module,
            "serve",
            f"--kubeconfig={self.cluster.kubeconfig()}",
        ]
        command += ["--log-format=json", *bind_flags(ports), *self.flags, *flags]
        return Server(self.plane.spawn(f"bench-{self._launched}", command), ports)

    @contextlib.asynccontextmanager
    async def serving(self, *flags, module="webhook"):
        """A leader with nothing left to do. Afterwards its webhooks are removed."""
        ports = free_ports()
        await asyncio.to_thread(
            self.cluster.register, ports["webhook"], "--guard-drains" in self.flags
        )
        started = time.monotonic()
        server = self.launch(*flags, ports=ports, module=module)
        try:
            await until(server.is_ready, period=0.02)
            server.start_seconds = time.monotonic() - started
            self.cluster.wait_reviewed()
            await self.quiet(server)
            yield server
        finally:
            server.process.kill()
            for resource in WEBHOOK_CONFIGURATIONS:
                self.cluster.discard(resource.path(name="nodeward"))
            self.cluster.discard(LEASES.path(SYSTEM, "nodeward"))

    async def quiet(self, server):
        await until(lambda: _is_quiet(server), period=0.5)

    @contextlib.asynccontextmanager
    async def watching(self):
        """Yields a list that grows by the time and the key of each Service write."""
        writes = []
        version = json.loads(await self.call("GET", SERVICES.path() + "?limit=1"))["metadata"][
            "resourceVersion"
        ]
        decode = msgspec.json.Decoder(_Event).decode

        async def read(response):
            async for line in response.content:
                writes.append((time.monotonic(), decode(line).object.metadata.key))

        async with self.session.get(
            f"{SERVICES.path()}?watch=1&resourceVersion={version}"
        ) as response:
            reader = asyncio.create_task(read(response))
            try:
                yield writes
            finally:
                reader.cancel()

    async def written(self, server, writes):
        """Wait out a fan-out without disturbing it: a scrape is work for the server too."""
        await until(lambda: writes and time.monotonic() - writes[-1][0] > 1)
        await self.quiet(server)


def _is_quiet(server):
    """In one scrape, since each is work for the server."""
    values = defaultdict(list)
    for name, value in re.findall(r"(?m)^nodeward_(leader|crd_a|queue)\S* (\S+)", server.scrape()):
        values[name].append(float(value))
    return values["leader"] == [1] and all(values["crd_a"]) and not any(values["queue"])


def memory(pid, field):
    """In MiB."""
    with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024
