"""The listeners, in this process."""

import socket

from webhook._server.listener import with_loopback


def test_a_socket_on_loopback_needs_no_second(caplog):
    with socket.create_server(("127.0.0.1", 0)) as sock, with_loopback(sock) as sockets:
        assert (sockets, caplog.messages) == ([sock], [])


def test_a_loopback_port_that_is_taken_is_only_a_warning(caplog):
    with (
        socket.create_server(("127.0.0.1", 0)) as other,
        socket.create_server(("127.0.0.2", other.getsockname()[1])) as sock,
        with_loopback(sock) as sockets,
    ):
        assert (sockets, caplog.messages) == ([sock], ["cannot listen on loopback too"])
