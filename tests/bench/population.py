"""The objects of a benchmark cluster."""

import hashlib
import random
from collections import defaultdict
from dataclasses import dataclass

from tests.support import balancers, objects
from webhook._model.resources import PODS

NAMESPACES = [f"team-{number}" for number in range(20)]
DOMAIN = "example.com"
ADVERTISEMENTS = 20
_ZONES = 5
_ENDPOINTS = 15  # in each slice, which makes 150,000 in the large cluster


@dataclass(frozen=True)
class Size:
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
    def daemon_sets(self):
        return self.nodes // 25

    @property
    def pools(self):
        return max(1, self.nodes // 100 - self.nodes // 500 - 1)

    @property
    def selectors(self):
        zones = [
            f"topology.kubernetes.io/zone in (z{n % _ZONES},z{n // _ZONES + _ZONES})"
            for n in range(self.nodes // 500)
        ]
        return [*zones, *(f"pool=p{n}" for n in range(self.pools))]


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
    manifest = _covered_service(size, number) if number < size.covered else _plain_service(number)
    manifest["spec"]["selector"] = {"app": f"s{number}"}
    return manifest


def _plain_service(number):
    manifest = objects.service(f"s{number}", "ClusterIP", namespace=namespace_of(number))
    manifest["spec"]["clusterIP"] = "None"  # allocating addresses would only slow the seeding
    return manifest


def _covered_service(size, number):
    """As in real clusters, most take every node. So any cordon touches over half of them."""
    name, selectors = f"s{number}", size.selectors
    own = size.local <= number < size.local + size.covered // 5
    annotations = objects.ours(node_selector=selectors[number % len(selectors)]) if own else {}
    if number % 5 == 0:
        annotations |= objects.ours(min_eligible_nodes="2")
    if number % 20 in (2, 3):
        annotations |= objects.ours(dns_names=f"{name}.{DOMAIN}")
    options = {"namespace": namespace_of(number), "local": number < size.local}
    if number % 2 == 0:
        return objects.service(name, annotations=annotations, **options)
    # Those with no selector of their own are in the pool that every node announces.
    annotations[balancers.ALLOCATED] = f"pool-{number // 2 % ADVERTISEMENTS if own else 0}"
    address = objects.ingress(f"198.18.{number // 256}.{number % 256}")
    return objects.balancer(name, annotations=annotations, **options) | address


def namespace_of(number):
    return NAMESPACES[number % len(NAMESPACES)]


def _placement(size, number, variant=0):
    """The name of each of a Service's Pods, and its node's number."""
    hosts = random.Random(f"{number} {variant}").sample(range(size.nodes), _ENDPOINTS)
    return {f"s{number}-7d4b9c6f58-{variant:02}{n:03}": host for n, host in enumerate(hosts)}


def endpoint_slice(size, number, variant=0):
    placed = _placement(size, number, variant)
    hosts = (f"n{host}" for host in placed.values())
    manifest = objects.endpoint_slice(f"s{number}", *hosts, namespace=namespace_of(number))
    for name, endpoint in zip(placed, manifest["endpoints"], strict=True):
        endpoint["targetRef"]["name"] = name
    return manifest


def pod(number, name, **spec):
    """One of a Service's Pods."""
    container = {"name": "main", "image": "main", "ports": [{"containerPort": 8080}]}
    labels = {"app": f"s{number}", "pod-template-hash": "7d4b9c6f58"}
    metadata = {"name": name, "namespace": namespace_of(number), "labels": labels}
    return PODS.new(metadata, spec={"containers": [container], **spec})


def pods_on(size, hosts):
    """The Pods that the slices put on each of these nodes, those of covered Services first."""
    found = defaultdict(list)
    ready = {"status": {"phase": "Running", "conditions": objects.conditions()}}
    for number in range(size.services):
        for name, host in _placement(size, number).items():
            if host in hosts:
                found[host].append(pod(number, name, nodeName=f"n{host}") | ready)
    return found


def daemon_set(size, number):
    pool = {"pool": f"p{number % size.pools}"}
    return objects.daemon_set(f"agent-{number}", namespace_of(number), nodeSelector=pool)


def advertisement(_size, number):
    """Each pool but the first is announced from all zones but one."""
    zones = [
        {"topology.kubernetes.io/zone": f"z{n}"} for n in range(_ZONES) if n != number % _ZONES
    ]
    nodes = {"nodeSelectors": balancers.matching(*zones)} if number else {}
    return balancers.l2(f"l2-{number}", ipAddressPools=[f"pool-{number}"], **nodes)
