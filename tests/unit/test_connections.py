"""The limits on a connection, against a real listener in a thread of this process."""

import asyncio
import contextlib
import socket
import threading
import time
from http.client import HTTPResponse
from unittest import mock

import pytest
import uvloop
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tests.support.waiting import eventually
from webhook._server import connection
from webhook._server.connection import Port
from webhook._server.listener import Listener

MIB = 2**20
GET = b"GET / HTTP/1.1\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"


def post(size, headers=b""):
    return b"POST / HTTP/1.1\r\ncontent-length: %d\r\n%b\r\n" % (size, headers)


def status(client):
    with contextlib.closing(HTTPResponse(client)) as response:
        response.begin()
        response.read()
        return response.status


async def app(scope, receive, send):
    with contextlib.suppress(ClientDisconnect):
        if scope["path"] != "/unread":
            await Request(scope, receive).body()
        await Response(bytes(int(scope["query_string"] or 0)))(scope, receive, send)


class Site:
    def __init__(self, stack):
        self.refusals = 0
        self.port = Port(max_connections=10, max_body_bytes=7 * MIB, count_refusal=self._count)
        self._stack = stack
        sock = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._address, listener = sock.getsockname(), Listener(app, [sock], self.port)
        self._loop = stack.enter_context(contextlib.closing(uvloop.new_event_loop()))
        thread = threading.Thread(target=self._loop.run_until_complete, args=[listener.listen()])
        thread.start()
        stack.callback(thread.join)
        stack.callback(listener.stop)

    def _count(self):
        self.refusals += 1

    def send(self, data=b""):
        client = self._stack.enter_context(socket.create_connection(self._address, timeout=30))
        client.sendall(data)
        return client

    def sweep_in(self, seconds):
        """Look at the connections as if this much time had passed."""
        assert status(self.send(GET)) == 200  # so the server has read what was sent before

        async def sweep():
            for each in list(self.port.open):
                each.expire(time.monotonic() + seconds)

        asyncio.run_coroutine_threadsafe(sweep(), self._loop).result()


@pytest.fixture
def site(caplog):
    with contextlib.ExitStack() as stack:
        yield Site(stack)
    assert not caplog.get_records("call")


def test_what_is_past_a_limit_is_refused_without_waiting_for_the_rest(site):
    unfinished = b"GET / HTTP/1.1\r\nx: " + b"a" * 2**15
    cases = [
        (unfinished, 431),
        (unfinished + b"\r\n\r\n", 431),
        (b"GET /" + b"a" * MIB, 431),
        (post(0, b"a: b\r\n" * 100), 431),
        (CHUNKED + b"1\r\na\r\n0\r\nx: " + b"a" * 2**16, 431),
        (post(7 * MIB + 1), 413),
        (post(7 * MIB + 1, b"expect: 100-continue\r\n"), 413),
        (CHUNKED + b"800000\r\n" + bytes(7 * MIB + 1), 413),
        (b"hello\r\n", 400),
    ]
    assert [status(site.send(data)) for data, _ in cases] == [code for _, code in cases]
    assert site.refusals == len(cases)


def test_the_answer_to_a_post_is_sent_in_one_write(site, monkeypatch):
    written, joining = [], connection._Joining

    def recording(transport):
        def write(data):
            written.append(data)
            transport.write(data)

        return joining(mock.Mock(wraps=transport, write=write))

    monkeypatch.setattr(connection, "_Joining", recording)
    assert status(site.send(b"POST /?3 HTTP/1.1\r\n\r\n")) == 200
    assert [data.endswith(b"\r\n\r\n\0\0\0") for data in written] == [True]


def test_the_limits_count_each_request_afresh(site):
    client = site.send()
    for _ in range(3):
        client.sendall(post(60_000, b"a: %b\r\n" % (b"b" * 320) * 99) + bytes(60_000))
        assert status(client) == 200


def test_the_largest_bodies_give_way_to_smaller_ones(site):
    stalled = [site.send(post(7 * MIB) + bytes(7 * MIB - 1)) for _ in range(4)]
    stalled.append(site.send(post(4 * MIB) + bytes(4 * MIB - 1)))
    eventually(lambda: sum(each._body_bytes for each in list(site.port.open)), 32 * MIB - 5)
    assert (status(site.send(post(60_000) + bytes(60_000))), site.refusals) == (200, 0)
    assert (status(site.send(post(MIB) + bytes(MIB))), site.refusals) == (200, 1)
    for client in stalled:
        client.sendall(b"\0")
    assert sorted(map(status, stalled[:4])) == [200, 200, 200, 503]
    assert status(stalled[4]) == 200
    eventually(lambda: not site.port.with_large_body)


def test_a_client_that_leaves_gives_its_room_back(site):
    client = site.send(post(7 * MIB) + bytes(MIB))
    eventually(lambda: site.port.with_large_body)
    client.close()
    eventually(lambda: not site.port.with_large_body and not site.port.open)


def test_a_slow_request_is_cut_off_while_idle_connections_stay(site):
    used, unused = site.send(GET), site.send()
    slow = [site.send(b"GET / HT"), site.send(post(10) + b"a")]
    answered_early = site.send(post(10).replace(b"/ ", b"/unread "))
    assert (status(used), status(answered_early)) == (200, 200)
    site.sweep_in(91)
    assert [status(client) for client in slow] == [408, 408]
    assert answered_early.recv(1) == b""
    for client in (used, unused):
        client.sendall(GET)
        assert status(client) == 200
    site.sweep_in(121)
    assert (used.recv(1), site.refusals) == (b"", 3)


def test_the_listener_sweeps_by_itself(site, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_TO_SEND", 0)
    assert status(site.send(b"GET")) == 408


def test_an_answer_that_is_not_read_is_dropped(site):
    site.send(b"GET /?%d HTTP/1.1\r\n\r\n" % (32 * MIB)).recv(1)
    site.sweep_in(31)
    assert (site.refusals, len(site.port.open)) == (1, 1)


def test_a_full_port_closes_its_stalest_connection_for_a_new_one(site):
    clients = []
    for _ in range(11):
        clients.append(site.send(GET))
        assert status(clients[-1]) == 200
    assert (clients[0].recv(1), len(site.port.open), site.refusals) == (b"", 10, 1)


def test_requests_sent_ahead_are_not_queued(site):
    with site.send(GET * 100).makefile("rb") as stream:
        answers = stream.read()
    assert (answers.count(b"200 OK"), b"connection: close" in answers) == (1, True)
