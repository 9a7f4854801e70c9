"""A TLS connection that ends at the worst moment leaves nothing in the log."""

import asyncio
import contextlib
import select
import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest
import uvloop

from tests.support.server import unverified_tls
from webhook._server.serve import report_unless_closed
from webhook._tls import pki
from webhook._tls.serving import ServingCertificate, ServingContext


@pytest.fixture
def address():
    """Of a server that takes part in one TLS handshake."""
    day, now, tls = timedelta(days=1), datetime.now(UTC), ServingContext()
    pair = pki.issue(pki.new_authority(day, now), ["localhost"], day, now)
    tls.load(ServingCertificate(pair.certificate_pem, pair.key_pem))

    def shake_hands():
        with listener.accept()[0] as peer, contextlib.suppress(OSError):
            tls.listener.wrap_socket(peer, server_side=True).close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=shake_hands)
        thread.start()
        yield listener.getsockname()
        thread.join()


async def give_up_as_the_handshake_completes(address):
    """What a request's timeout does to aiohttp, if the process was kept off the CPU just then."""
    loop, sock = asyncio.get_running_loop(), socket.create_connection(address)
    connecting = asyncio.create_task(
        loop.create_connection(
            asyncio.Protocol, sock=sock, ssl=unverified_tls(), server_hostname="localhost"
        )
    )
    await asyncio.sleep(0)  # the task starts
    await asyncio.sleep(0)  # it has sent its hello
    assert select.select([sock], [], [], 30)[0]
    connecting.cancel()
    await asyncio.wait([connecting])
    await asyncio.sleep(0)


def test_a_request_that_is_given_up_as_its_handshake_completes(address, caplog):
    errors = []

    async def main():
        def handle(loop, context):
            errors.append(str(context["exception"]))
            report_unless_closed(loop, context)

        asyncio.get_running_loop().set_exception_handler(handle)
        await give_up_as_the_handshake_completes(address)
        assert [error.rpartition("; ")[2] for error in errors] == ["the handler is closed"]
        assert not caplog.records
        handle(asyncio.get_running_loop(), {"message": "a fault", "exception": RuntimeError()})

    uvloop.run(main())
    assert caplog.messages == ["a fault"]
