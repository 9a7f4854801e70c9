"""The sandbox picks its ports long before their servers bind them."""

import socket

from webhook._sandbox.process import LOOPBACK, free_port


def test_no_port_is_handed_out_twice_and_a_server_can_bind_each():
    ports = [free_port() for _ in range(600)]  # by chance alone, nine would be repeats
    assert len(set(ports)) == len(ports)
    for port in ports:
        socket.create_server((LOOPBACK, port)).close()
