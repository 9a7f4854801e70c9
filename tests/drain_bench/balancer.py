"""HAProxy in front of the workers, doing what a cloud load balancer and its controller do.

It checks each node's health, and sends no new connection to a node with the exclude label. It
knows nothing of cordons or Pods, and it never retries. A static pool has only its health check.
"""

import contextlib
import csv
import json
import os
import socket
import threading

from tests.kind import shop
from tests.support.objects import EXCLUDE
from tests.support.waiting import eventually
from webhook._sandbox.process import LOOPBACK, Process, free_port

_KUBE_PROXY_HEALTH_PORT = 10256

# The connect timeout is under a second, which is when the kernel would send the SYN again. That
# would be a retry too.
_PREAMBLE = """
global
    stats socket {socket} level admin
    maxconn 1000
    nbthread 1
defaults
    mode tcp
    balance roundrobin
    retries 0
    timeout connect 900ms
    timeout client 5s
    timeout server 5s
    default-server check inter 2s fall 3 rise 3
"""


@contextlib.contextmanager
def load_balancer(cluster, names, static=()):
    """Fronts the shop's Services of these names. The `static` ones do not follow the label."""
    balancer = Balancer(cluster, names, static)
    configuration = cluster.folder / "haproxy.cfg"
    configuration.write_text(balancer.configuration())
    command = ["haproxy", "-db", "-f", configuration]
    haproxy = Process("haproxy", command, cluster.folder / "haproxy.log", os.environ)
    columns = '--output=jsonpath={.metadata.name} {.metadata.labels}{"\\n"}'
    try:
        eventually(lambda: haproxy.check() or balancer.socket.exists())
        with cluster.kubectl_in_background("get", "nodes", "--watch", columns) as watch:
            balancer.follow(watch.stdout)
            yield balancer
    finally:
        haproxy.kill()
        balancer.socket.unlink(missing_ok=True)  # or the next one would seem to be up at once


class Balancer:
    def __init__(self, cluster, names, static):
        self._cluster, self._static = cluster, static
        self.socket = cluster.folder / "haproxy.sock"
        self.ports = {name: free_port() for name in names}

    def configuration(self):
        addresses = {name: self._address_of(name) for name in self._cluster.workers}
        lines = [_PREAMBLE.format(socket=self.socket)]
        for name, port in self.ports.items():
            spec = self._cluster.get("service", name, f"--namespace={shop.NAMESPACE}")["spec"]
            node_port = spec["ports"][0]["nodePort"]
            health_port = spec.get("healthCheckNodePort", _KUBE_PROXY_HEALTH_PORT)
            lines += [f"listen {name}", f"    bind {LOOPBACK}:{port}"]
            lines.append("    option httpchk GET /healthz")
            for node, address in addresses.items():
                lines.append(f"    server {node} {address}:{node_port} port {health_port}")
        return "\n".join(lines) + "\n"

    def follow(self, lines):
        """Keep up with the exclude label. Each line has a Node's name, and its labels as JSON."""

        def apply():
            for line in lines:
                node, _, labels = line.partition(" ")
                if node in self._cluster.workers:
                    state = "drain" if EXCLUDE in json.loads(labels) else "ready"
                    for name in self.ports.keys() - self._static:
                        self._ask(f"set server {name}/{node} state {state}")

        self._follower = threading.Thread(target=apply, daemon=True)
        self._follower.start()

    def check_static_pools_on(self, port):
        """With None, they check only that kube-proxy is up."""
        for name in self._static:
            for node in self._cluster.workers:
                self._ask(f"set server {name}/{node} check-port {port or _KUBE_PROXY_HEALTH_PORT}")

    def nodes_in_use(self):
        """For each Service, how many nodes get connections. None while one's state is changing."""
        assert self._follower.is_alive(), "the watch on the Nodes' labels has ended"
        rows = csv.DictReader(self._ask("show stat").removeprefix("# ").splitlines())
        # A node that is failing its checks, as in "UP 1/3", still gets connections.
        up = [row for row in rows if row["status"].startswith("UP") and row["check_status"]]
        if any((row["status"], row["check_status"]) != ("UP", "L7OK") for row in up):
            return None
        return {name: sum(row["pxname"] == name for row in up) for name in self.ports}

    def _address_of(self, node):
        addresses = self._cluster.get("node", node)["status"]["addresses"]
        return next(each["address"] for each in addresses if each["type"] == "InternalIP")

    def _ask(self, command):
        with socket.socket(socket.AF_UNIX) as admin:
            admin.connect(str(self.socket))
            admin.sendall(f"{command}\n".encode())
            with admin.makefile() as answer:
                return answer.read()
