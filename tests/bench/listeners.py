"""What the webhook port holds in memory under a flood, and whether ordinary reviews go on."""

import asyncio
import contextlib
import json
import time

from tests.bench.rig import memory
from tests.support.objects import node
from tests.support.reviews import review
from tests.support.server import unverified_tls

_ORDINARY = json.dumps(review("UPDATE", node("n0", cordoned=True), node("n0"), dryRun=True))
_PIECE = b" " * 2**16
_PATIENCE = 8  # seconds, which is longer than a request may take to arrive

# How many clients there are, the size of their bodies, and how many bytes they never send.
_FLOODS = {
    "64 bodies of 7 MiB": (64, 7 * 2**20, 0),
    "50 stalled bodies of 7 MiB": (50, 7 * 2**20, 1),
    "590 stalled bodies of 64 KiB": (590, 2**16, 1),
    "590 stalled bodies of 1 MiB": (590, 2**20, 1),
    "2,000 silent connections": (2000, 0, 0),
}


async def _send(connection, size, withheld):
    reader, writer = connection
    with contextlib.suppress(OSError):  # which includes running out of patience
        async with asyncio.timeout(_PATIENCE):
            if not size:
                await reader.readline()
            writer.write(b"POST /validate HTTP/1.1\r\nhost: h\r\ncontent-length: %d\r\n\r\n" % size)
            writer.write(_ORDINARY.encode())
            for left in range(size - withheld - len(_ORDINARY), 0, -len(_PIECE)):
                writer.write(_PIECE[:left])
                await writer.drain()
                await asyncio.sleep(0)  # so that all the bodies grow together
            await reader.readline()
    writer.transport.abort()


async def _slowest_review(server, flood):
    def once():
        started = time.monotonic()
        status, text = server.post("/validate", _ORDINARY)
        assert status == 200, text
        return time.monotonic() - started

    slowest = 0
    while not flood.done():
        slowest = max(slowest, await asyncio.to_thread(once))
        await asyncio.wait([flood], timeout=0.1)
    return slowest


async def measure(_large, small, rounds, record):
    tls = unverified_tls()
    for _ in range(rounds):
        for name, (clients, size, withheld) in _FLOODS.items():
            async with small.serving() as server:  # a new one, since a peak cannot be undone
                pid = server.process.child.pid
                record("memory before a flood MiB", memory(pid, "VmHWM"))
                connections = [
                    await asyncio.open_connection("127.0.0.1", server.port, ssl=tls)
                    for _ in range(clients)
                ]
                flood = asyncio.gather(*(_send(each, size, withheld) for each in connections))
                slowest = await _slowest_review(server, flood)
                await flood
                record(f"slowest review beside {name} ms", slowest * 1000)
                record(f"peak memory, with {name} MiB", memory(pid, "VmHWM"))
