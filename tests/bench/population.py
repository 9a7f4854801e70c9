"""The objects of a benchmark cluster."""

import hashlib
import random
from dataclasses import dataclass

from tests.support import balancers, objects

NAMESPACES = [f"team-{number}" for number in range(20)]
DOMAIN = "example.com"
DAEMON_SETS = 200
ADVERTISEMENTS = 20
_ZONES = 5
_ENDPOINTS = 15  # in each slice, which makes 150,000 in the large cluster


@dataclass(frozen=True)
class Size:
    name: str
    nodes: int

    # 5,000 nodes come with 10,000 Services, 2,000 covered, 500 of those Local, and 50 selectors.
    @property
    def services(self):
        return self.nodes * 2

    @property
    def covered(self):
        return self.services // 5

    @property
    def local(self):
        return self.covered // 4

    @property
    def selectors(self):
        total = self.nodes // 100
        zones = [
            f"topology.kubernetes.io/zone in (z{n % _ZONES},z{n // _ZONES + _ZONES})"
            for n in range(total // 5)
        ]
        return [None, *zones, *(f"pool=p{n}" for n in range(self.pools))]

    @property
    def pools(self):
        total = self.nodes // 100
        return total - total // 5 - 1


LARGE, SMALL = Size("large", 5000), Size("small", 500)


def node(size, number):
    """About 10 KB once the API server has added its managed fields."""
    name = f"n{number}"
    labels = {
        "kubernetes.io/hostname": name,
        "topology.kubernetes.io/zone": f"z{number % _ZONES}",
        "pool": f"p{number % size.pools}",
        **{f"compute.example.com/attribute-{n}": f"value-{number % (n + 2)}" for n in range(17)},
    }
    manifest = objects.node(name, labels)
    stamp = "2026-01-01T00:00:00Z"
    manifest["status"]["conditions"] = [
        {
            "type": kind,
            "status": str(kind == "Ready"),
            "reason": f"Kubelet{kind}",
            "message": "kubelet is reporting its status",
            "lastHeartbeatTime": stamp,
            "lastTransitionTime": stamp,
        }
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    manifest["status"]["capacity"] = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    manifest["status"]["images"] = [
        {
            "names": [
                f"example.com/app-{n}@sha256:{hashlib.sha256(bytes([n])).hexdigest()}",
                f"example.com/app-{n}:v1.{n}.0",
            ],
            "sizeBytes": 100_000_000 + n,
        }
        for n in range(40)
    ]
    return manifest


def service(size, number):
    name, namespace = f"s{number}", NAMESPACES[number % len(NAMESPACES)]
    if number >= size.covered:
        return objects.service(name, "ClusterIP", namespace=namespace)
    # As in real clusters, most take every node. So any cordon touches over half of them.
    selectors = size.selectors
    own = size.local <= number < size.local + size.covered // 5
    selector = selectors[1 + number % (len(selectors) - 1)] if own else None
    annotations = objects.ours(node_selector=selector) if selector else {}
    if number % 5 == 0:
        annotations |= objects.ours(min_eligible_nodes="2")
    if number % 20 in (2, 3):
        annotations |= objects.ours(dns_names=f"{name}.{DOMAIN}")
    kind = ("NodePort", "LoadBalancer")[number % 2]
    if kind == "LoadBalancer":
        # Those with no selector of their own are in the pool that every node announces.
        annotations[balancers.ALLOCATED] = f"pool-{number // 2 % ADVERTISEMENTS if own else 0}"
    return objects.service(
        name, kind, namespace=namespace, local=number < size.local, annotations=annotations
    )


def endpoint_slice(size, number, variant=0):
    hosts = random.Random(f"{number} {variant}").sample(range(size.nodes), _ENDPOINTS)
    namespace = NAMESPACES[number % len(NAMESPACES)]
    manifest = objects.endpoint_slice(f"s{number}", *(f"n{n}" for n in hosts), namespace=namespace)
    for place, endpoint in enumerate(manifest["endpoints"]):
        endpoint["targetRef"]["name"] = f"s{number}-7d4b9c6f58-{variant % 100:02}{place:03}"
    return manifest


def daemon_set(size, number):
    namespace = NAMESPACES[number % len(NAMESPACES)]
    pool = {"pool": f"p{number % size.pools}"}
    return objects.daemon_set(f"agent-{number}", namespace, nodeSelector=pool)


def advertisement(_size, number):
    """Each pool but the first is announced from all zones but one."""
    zones = [
        {"topology.kubernetes.io/zone": f"z{n}"} for n in range(_ZONES) if n != number % _ZONES
    ]
    nodes = {"nodeSelectors": balancers.matching(*zones)} if number else {}
    return balancers.l2(f"l2-{number}", ipAddressPools=[f"pool-{number}"], **nodes)
