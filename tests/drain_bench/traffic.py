"""Steady requests, each on a new connection and tried once."""

import asyncio
import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

from webhook._sandbox.process import LOOPBACK

RATE = 20  # Requests a second, to each Service.
TIMEOUT = 2


@dataclass(frozen=True)
class Request:
    service: str
    sent_at: float
    failure: str | None


@contextlib.contextmanager
def steady_requests(ports):
    """Yields a list. Once the block has ended, it holds every request that was sent."""
    requests, stop = [], Event()
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(asyncio.run, _send_until(stop, ports))
        try:
            yield requests
        finally:
            stop.set()
        requests += sending.result()


async def _send_until(stop, ports):
    """The clock sets the pace, so requests that hang do not thin out those that follow."""
    start, tasks = time.monotonic(), []
    for tick in itertools.count():
        await asyncio.sleep(start + tick / RATE - time.monotonic())
        if stop.is_set():
            break
        tasks += [asyncio.create_task(_request(*each)) for each in ports.items()]
    return await asyncio.gather(*tasks)


async def _request(service, port):
    sent_at = time.monotonic()
    try:
        answer = await asyncio.wait_for(_get(port), TIMEOUT)
    except OSError as error:  # A timeout is one too.
        return Request(service, sent_at, type(error).__name__)
    served = answer.startswith(b"HTTP/1.0 200 ") and answer.endswith(b"served")
    return Request(service, sent_at, None if served else "closed without an answer")


async def _get(port):
    reader, writer = await asyncio.open_connection(LOOPBACK, port)
    with contextlib.closing(writer):
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        return await reader.read()
