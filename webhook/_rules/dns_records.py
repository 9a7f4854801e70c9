"""The DNS records of a Service or a node. A name is never left without a target."""

import functools
import hashlib
import heapq
import ipaddress
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from webhook._model.objects import IPV4, NODE_PORT, Node, Service
from webhook._rules.dns_names import DnsSettings, is_dns_name, normalize
from webhook._rules.policy import DEFAULT_TTL, Access

# A lookup made too early is cached as "no such name", often for many minutes. A short-lived
# address that leads nowhere is cached for seconds.
PLACEHOLDERS = {"A": "203.0.113.123", "AAAA": "fd00:dead:add::"}
PLACEHOLDER_TTL = 10
_RECORD_TYPES = {"IPv4": "A", "IPv6": "AAAA"}

Targets = dict[str, tuple[str, ...]]  # by record type; no entry is empty


class Record(NamedTuple):
    name: str
    type: str
    ttl: int
    targets: tuple[str, ...]

    @property
    def is_placeholder(self) -> bool:
        # Its TTL says nothing, since the floor may have been another when it was written.
        return self.targets == (PLACEHOLDERS.get(self.type),)


def ingress_targets(service: Service, limit: int) -> Targets:
    """A load balancer's addresses, or else its hostname: a CNAME has one target and no company."""
    addresses = [[entry.ip] for entry in service.ingress]
    if targets := _choose(addresses, _RECORD_TYPES.values(), limit, salt=""):
        return targets
    hostnames = sorted(filter(is_dns_name, (normalize(e.hostname) for e in service.ingress)))
    return {"CNAME": (hostnames[0],)} if hostnames else {}


def node_port_targets(
    service: Service, public: bool, choices: Iterable[Iterable[Node]], limit: int
) -> Targets:
    """The addresses of the first of `choices` that has any. DNS has no health checks: fail open."""
    for nodes in choices:
        addresses = [node.external_ips if public else node.internal_ips for node in nodes]
        if targets := _choose(addresses, _record_types(service), limit, salt=str(service.key)):
            return targets
    return {}


def wants_public(access: Access, members: Iterable[Node]) -> bool:
    if access is Access.AUTOMATIC:
        # Members, not eligible nodes: a cordon must not flip a public name to private addresses.
        return any(node.external_ips for node in members)
    return access is Access.PUBLIC


def surviving_targets(published: Iterable[Record], nodes: Iterable[Node], limit: int) -> Targets:
    """The published addresses that some node still has."""
    in_use = {_parse(address) for node in nodes for address in node.addresses}
    kept = {target for record in published for target in record.targets}
    addresses = [[target] for target in kept if _parse(target) in in_use]
    return _choose(addresses, _RECORD_TYPES.values(), limit, salt="")


def service_records(
    service: Service, names: Iterable[str], targets: Targets, ttl: int, settings: DnsSettings
) -> tuple[Record, ...]:
    records: list[Record] = []
    for name in names:
        found = _address_records(name, targets, ttl, _record_types(service), settings)
        records += found
        if found and settings.srv and service.type == NODE_PORT:
            records += _srv_records(service, name, ttl, settings)
    return _finished(records, settings)


def node_records(node: Node, name: str, settings: DnsSettings) -> tuple[Record, ...]:
    addresses = [node.external_ips or node.internal_ips]
    targets = _choose(addresses, _RECORD_TYPES.values(), settings.max_targets, salt="")
    return _finished(_address_records(name, targets, DEFAULT_TTL, ["A"], settings), settings)


def _finished(records: Iterable[Record], settings: DnsSettings) -> tuple[Record, ...]:
    return tuple(sorted(each._replace(ttl=max(each.ttl, settings.min_ttl)) for each in records))


def _address_records(
    name: str, targets: Targets, ttl: int, types: Iterable[str], settings: DnsSettings
) -> list[Record]:
    # One real target of any family rules out every placeholder: clients would try it first.
    if targets or not settings.placeholder:
        return [Record(name, kind, ttl, values) for kind, values in sorted(targets.items())]
    return [Record(name, kind, PLACEHOLDER_TTL, (PLACEHOLDERS[kind],)) for kind in types]


def _srv_records(service: Service, name: str, ttl: int, settings: DnsSettings) -> Iterator[Record]:
    host = f"{name}." if settings.srv_trailing_dot else name
    for protocol in {protocol for protocol, _ in service.node_ports}:
        srv_name = f"_{service.key.name}._{protocol.lower()}.{name}"
        too_long = len(srv_name) > 253 or len(service.key.name) > 62
        if not too_long and not name.startswith("*"):
            ports = sorted({port for each, port in service.node_ports if each == protocol})
            yield Record(srv_name, "SRV", ttl, tuple(f"0 50 {port} {host}" for port in ports))


def _record_types(service: Service) -> list[str]:
    families = service.ip_families or (IPV4,)
    return [kind for family, kind in _RECORD_TYPES.items() if family in families]


def _choose(
    hosts: Sequence[Sequence[str]], types: Collection[str], limit: int, *, salt: str
) -> Targets:
    """Up to `limit` addresses of each type, by rendezvous hashing.

    An address's rank depends on nothing else in the set, so a node that comes or goes moves at
    most one. Each node's first address ranks above any node's second.
    """
    targets = {}
    for kind in types:
        places: dict[str, int] = {}
        for addresses in hosts:
            usable = (found[1] for found in map(_parse, addresses) if found and found[0] == kind)
            for place, address in enumerate(usable):
                places.setdefault(address, place)
        ranked = (
            (place, hashlib.blake2s(f"{salt} {address}".encode()).digest(), address)
            for address, place in places.items()
        )
        if chosen := [address for _, _, address in heapq.nsmallest(limit, ranked)]:
            targets[kind] = tuple(sorted(chosen))
    return targets


@functools.lru_cache(maxsize=32768)
def _parse(address: str) -> tuple[str, str] | None:
    """The record type and usual spelling. external-dns drops a record over one bad address."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return None
    if isinstance(parsed, ipaddress.IPv6Address) and (parsed.scope_id or parsed.ipv4_mapped):
        return None
    return _RECORD_TYPES[f"IPv{parsed.version}"], str(parsed)
