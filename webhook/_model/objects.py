"""Nodes, Services and EndpointSlices, cut down to what the rules read.

A generated client model of a Node takes about 52 KiB; these take a few. None can be part of a
reference cycle, so they stay out of the garbage collector's sight (`gc=False`), which keeps its
pauses short however large the cluster is.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from webhook._model import names

LOAD_BALANCER = "LoadBalancer"
NODE_PORT = "NodePort"


class Key(NamedTuple):
    """The identity of an object. Cluster-scoped objects have an empty namespace."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Node(Struct, frozen=True, gc=False):
    name: str
    uid: str = ""
    version: str = ""
    created: str = ""
    labels: Mapping[str, str] = {}
    taints: frozenset[str] = frozenset()  # keys only: no rule reads a value or an effect
    unschedulable: bool = False
    deleting: bool = False
    ready: bool = False
    network_unavailable: bool = False
    internal_ips: tuple[str, ...] = ()
    external_ips: tuple[str, ...] = ()
    allow_disruption: bool = False

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.internal_ips + self.external_ips

    @property
    def gated(self) -> bool:
        return self.labels.get(names.EXCLUDE_LABEL) == names.GATE_VALUE


class Stamp(NamedTuple):
    """The values of the two annotations that nodeward keeps on a Service."""

    hash: str | None = None
    size: str | None = None

    def annotations(self) -> dict[str, str | None]:
        return {names.HASH: self.hash, names.COUNT: self.size}


class Ingress(NamedTuple):
    ip: str
    hostname: str


class Service(Struct, frozen=True, gc=False):
    key: Key
    uid: str = ""
    version: str = ""
    created: str = ""
    deleting: bool = False
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}  # only those that the rules read, without the stamp
    stamp: Stamp = Stamp()
    room_for_stamp: bool = True
    type: str = "ClusterIP"
    local: bool = False  # externalTrafficPolicy: Local
    load_balancer_class: str = ""
    ip_families: tuple[str, ...] = ("IPv4",)
    node_ports: tuple[tuple[str, int], ...] = ()  # protocol and port
    ingress: tuple[Ingress, ...] = ()

    @property
    def ingress_addresses(self) -> list[str]:
        return [address for entry in self.ingress for address in entry if address]


class Tier(IntEnum):
    """How fit an endpoint is to take traffic. Lower is better."""

    READY = 1
    TERMINATING = 2
    UNREADY = 3


class EndpointSlice(Struct, frozen=True, gc=False):
    key: Key
    service: Key | None
    tiers: Mapping[str, Tier] = {}  # the best tier on each node


Object = Node | Service | EndpointSlice


def is_newer(version: str, than: str) -> bool:
    """Whether one resourceVersion of an object came after another of the same object."""
    # They are decimal numbers with no leading zeros, and of no set width.
    return (len(version), version) > (len(than), than)
