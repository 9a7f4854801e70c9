"""Steady requests, each tried once: on new connections, on kept ones, or as a long stream."""

import asyncio
import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

from webhook._sandbox.process import LOOPBACK

RATE = 20  # Requests a second, from each client.
TIMEOUT = 2
_POOL_SIZE = 6  # Enough for a client that keeps connections to have some through each node.
_FAILURES = (OSError, asyncio.IncompleteReadError)  # A timeout is an OSError too.


@dataclass(frozen=True)
class Request:
    service: str  # or the name of its client
    sent_at: float
    failure: str | None


def steady_requests(ports, *others):
    """New connections to each of these named ports, and any other clients beside them."""
    return _running([*(Client(name, port) for name, port in ports.items()), *others])


@contextlib.contextmanager
def _running(clients):
    """Yields a list. Once the block has ended, it holds every request that was sent."""

    async def run():
        return await asyncio.gather(*(each.run_until(stop) for each in clients))

    requests, stop = [], Event()
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(asyncio.run, run())
        try:
            yield requests
        finally:
            stop.set()
        requests += itertools.chain(*sending.result())


class _Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    opened: float

    @classmethod
    async def to(cls, port):
        return cls(*await asyncio.open_connection(LOOPBACK, port), time.monotonic())


class Client:
    """Reuses a connection until it is `max_age` seconds old, or the server has closed it."""

    def __init__(self, name, port, max_age=0):
        self._name, self._port, self._max_age = name, port, max_age
        self._idle = {}

    async def run_until(self, stop):
        """The clock sets the pace, so requests that hang do not thin out those that follow."""
        start, tasks = time.monotonic(), []
        for tick in itertools.count():
            await asyncio.sleep(start + tick / RATE - time.monotonic())
            if stop.is_set():
                break
            tasks.append(asyncio.create_task(self._request(tick % _POOL_SIZE)))
        requests = await asyncio.gather(*tasks)
        for connection in self._idle.values():
            connection.writer.close()
        return requests

    async def _request(self, slot):
        sent_at, connection = time.monotonic(), self._idle.pop(slot, None)
        if connection and (connection.reader.at_eof() or connection.reader.exception()):
            connection.writer.close()
            connection = None
        try:
            async with asyncio.timeout(TIMEOUT):
                connection = connection or await _Connection.to(self._port)
                connection.writer.write(b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n")
                answer = await connection.reader.readuntil(b"served")
            failure = None if answer.startswith(b"HTTP/1.1 200 ") else "a wrong answer"
        except _FAILURES as error:
            failure = _cause(error)
        if connection:
            if (
                failure
                or slot in self._idle
                or time.monotonic() - connection.opened >= self._max_age
            ):
                connection.writer.close()
            else:
                self._idle[slot] = connection
        return Request(self._name, sent_at, failure)


class Stream:
    """Reads one endless answer, and asks again when it breaks. Each is one request."""

    def __init__(self, name, port):
        self._name, self._port = name, port

    async def run_until(self, stop):
        streams = []
        while not stop.is_set():
            failure = await self._read_until(stop)
            streams.append(Request(self._name, time.monotonic(), failure))  # when it broke
            await asyncio.sleep(1 / RATE)
        return streams

    async def _read_until(self, stop):
        connection = await _Connection.to(self._port)
        with contextlib.closing(connection.writer):
            connection.writer.write(b"GET /stream HTTP/1.1\r\nHost: shop\r\n\r\n")
            try:
                while not stop.is_set():
                    await asyncio.wait_for(connection.reader.readuntil(b"."), TIMEOUT)
            except _FAILURES as error:
                return _cause(error)
        return None


def _cause(error):
    closed = isinstance(error, asyncio.IncompleteReadError)
    return "closed without an answer" if closed else type(error).__name__
