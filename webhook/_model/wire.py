"""The JSON shapes of the API, as far as we read them, and their conversion to the model.

msgspec skips the fields that are not declared here without building them.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Raw, Struct, field

from webhook._model import names
from webhook._model.decoding import decoder
from webhook._model.objects import EndpointSlice, Ingress, Key, Node, Service, Stamp, Tier

# The API server refuses an object whose annotation keys and values total more than this.
ANNOTATIONS_LIMIT = 256 * 1024
_STAMP_SIZE = len(names.HASH) + len("v1:0123456789abcdef") + len(names.COUNT) + len("999999")


class Shape(Struct, rename="camel", gc=False):
    """The base of every wire type: camelCase in JSON."""


class OwnerReference(Shape):
    name: str = ""
    uid: str = ""


class Metadata(Shape):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name or self.generate_name)


class WireObject(Shape):
    metadata: Metadata


class _Taint(Shape):
    key: str


class _NodeSpec(Shape):
    unschedulable: bool = False
    taints: list[_Taint] | None = None


class _Condition(Shape):
    type: str
    status: str = ""


class _Address(Shape):
    type: str
    address: str


class _NodeStatus(Shape):
    conditions: list[_Condition] | None = None
    addresses: list[_Address] | None = None


class WireNode(WireObject):
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


class _Port(Shape):
    protocol: str = "TCP"
    node_port: int = 0


class _ServiceSpec(Shape):
    type: str = ""
    external_traffic_policy: str = ""
    load_balancer_class: str = ""
    ip_families: list[str] | None = None
    ports: list[_Port] | None = None


class _Ingress(Shape):
    ip: str = ""
    hostname: str = ""


class _LoadBalancerStatus(Shape):
    ingress: list[_Ingress] | None = None


class _ServiceStatus(Shape):
    load_balancer: _LoadBalancerStatus = field(default_factory=_LoadBalancerStatus)


class WireService(WireObject):
    spec: _ServiceSpec = field(default_factory=_ServiceSpec)
    status: _ServiceStatus = field(default_factory=_ServiceStatus)


class _EndpointConditions(Shape):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class _Endpoint(Shape):
    node_name: str | None = None
    conditions: _EndpointConditions = field(default_factory=_EndpointConditions)


class WireEndpointSlice(WireObject):
    endpoints: list[_Endpoint] | None = None


def to_node(wire: WireNode) -> Node:
    metadata = wire.metadata
    # "true" is what an unquoted True becomes in a JSON file written by hand.
    holds = {each.type for each in wire.status.conditions or () if each.status in ("True", "true")}
    addresses = wire.status.addresses or ()
    allow = (metadata.annotations or {}).get(names.ALLOW_DISRUPTION, "")
    return Node(
        name=metadata.name or metadata.generate_name,
        uid=metadata.uid,
        version=metadata.resource_version,
        created=metadata.creation_timestamp or "",
        labels=metadata.labels or {},
        taints=frozenset([taint.key for taint in wire.spec.taints or ()]),
        unschedulable=wire.spec.unschedulable,
        deleting=metadata.deletion_timestamp is not None,
        ready="Ready" in holds,
        network_unavailable="NetworkUnavailable" in holds,
        internal_ips=tuple(sorted({a.address for a in addresses if a.type == "InternalIP"})),
        external_ips=tuple(sorted({a.address for a in addresses if a.type == "ExternalIP"})),
        allow_disruption=allow.strip().lower() == "true",
    )


def to_service(wire: WireService) -> Service:
    metadata, spec = wire.metadata, wire.spec
    others = dict(metadata.annotations or {})
    stamp = Stamp(others.pop(names.HASH, None), others.pop(names.COUNT, None))
    size = sum(len(key.encode()) + len(value.encode()) for key, value in others.items())
    return Service(
        key=metadata.key,
        uid=metadata.uid,
        version=metadata.resource_version,
        created=metadata.creation_timestamp or "",
        deleting=metadata.deletion_timestamp is not None,
        labels=metadata.labels or {},
        annotations={
            key: value
            for key, value in others.items()
            if key.startswith(names.PREFIX) or key in names.FOREIGN_ANNOTATIONS
        },
        stamp=stamp,
        room_for_stamp=size + _STAMP_SIZE <= ANNOTATIONS_LIMIT,
        type=spec.type or "ClusterIP",
        local=spec.external_traffic_policy == "Local",
        load_balancer_class=spec.load_balancer_class,
        ip_families=tuple(spec.ip_families or ("IPv4",)),
        node_ports=tuple((p.protocol, p.node_port) for p in spec.ports or () if p.node_port),
        ingress=tuple(Ingress(i.ip, i.hostname) for i in wire.status.load_balancer.ingress or ()),
    )


def to_endpoint_slice(wire: WireEndpointSlice) -> EndpointSlice:
    tiers: dict[str, Tier] = {}
    for endpoint in wire.endpoints or ():
        if node := endpoint.node_name:
            tier = _tier(endpoint.conditions)
            tiers[node] = min(tier, tiers.get(node, tier))
    service = (wire.metadata.labels or {}).get(names.SERVICE_NAME_LABEL)
    return EndpointSlice(
        key=wire.metadata.key,
        service=Key(wire.metadata.namespace, service) if service else None,
        tiers=tiers,
    )


def _tier(conditions: _EndpointConditions) -> Tier:
    # An absent `ready` or `serving` means true; an absent `terminating`, false.
    if conditions.terminating:
        return Tier.UNREADY if conditions.serving is False else Tier.TERMINATING
    return Tier.UNREADY if conditions.ready is False else Tier.READY


W = TypeVar("W", bound=WireObject)
M = TypeVar("M")


class Codec(Generic[W, M]):
    """The way from one kind's JSON to its model."""

    def __init__(self, shape: type[W], convert: Callable[[W], M]) -> None:
        self.shape = shape
        self.convert = convert
        self.decode = decoder(shape)

    def read(self, data: bytes | Raw) -> M:
        return self.convert(self.decode(data))


NODE = Codec(WireNode, to_node)
SERVICE = Codec(WireService, to_service)
ENDPOINT_SLICE = Codec(WireEndpointSlice, to_endpoint_slice)
