"""MetalLB: a Service has an address from a pool, and advertisements say who announces that pool."""

import functools
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from webhook._model.objects import CustomObject, Node, Service
from webhook._model.resources import (
    METALLB_BGP_ADVERTISEMENTS,
    METALLB_L2_ADVERTISEMENTS,
    METALLB_POOLS,
    Resource,
)
from webhook._providers.interface import (
    Cluster,
    Provider,
    Selection,
    announced_by,
    missing_from_input,
    reading,
    spec_of,
    unreadable_object,
)
from webhook._rules.reasons import Mark
from webhook._rules.selectors import EVERY_NODE, LabelSelector, NodeFilter
from webhook._rules.text import quoted

# The newer comes first: MetalLB no longer updates what it wrote under the older.
_PREFIXES = ("metallb.io/", "metallb.universe.tf/")
_ALLOCATED, _REQUESTED, _SHARED = (
    tuple(prefix + name for prefix in _PREFIXES)
    for name in ("ip-allocated-from-pool", "address-pool", "allow-shared-ip")
)
_ADVERTISEMENTS = (METALLB_L2_ADVERTISEMENTS, METALLB_BGP_ADVERTISEMENTS)
_KINDS = (METALLB_POOLS, *_ADVERTISEMENTS)
_DROPS = frozenset({Mark.ANY_EXCLUDE_LABEL})

_Selectors = tuple[LabelSelector, ...] | None


class _Spec(Struct, rename="camel"):
    """What L2 and BGP advertisements have in common."""

    ip_address_pools: tuple[str, ...] | None = None
    ip_address_pool_selectors: _Selectors = None
    service_selectors: _Selectors = None
    node_selectors: _Selectors = None


class _Advertisement(NamedTuple):
    source: CustomObject
    pool_names: frozenset[str]
    # Each is None where the advertisement has no such selector.
    pool_labels: NodeFilter | None
    services: NodeFilter | None


class _Configuration:
    """The parsed advertisements, and which of them apply to each pool."""

    def __init__(self, cluster: Cluster) -> None:
        objects = [each for kind in _ADVERTISEMENTS for each in cluster.objects(kind)]
        self.advertisements = [_parse(each) for each in sorted(objects, key=str)]
        self.pools = {pool.key.name: pool for pool in cluster.objects(METALLB_POOLS)}
        self.of_pool = functools.lru_cache(maxsize=1024)(self._of_pool)

    def _of_pool(self, name: str) -> list[_Advertisement]:
        """A Service that has no pool yet may get any, so with no name all of them count."""
        return [each for each in self.advertisements if not name or self._picks(each, name)]

    def _picks(self, advertisement: _Advertisement, name: str) -> bool:
        if name in advertisement.pool_names:
            return True
        if advertisement.pool_labels is None:
            return not advertisement.pool_names
        if name not in self.pools:
            why = f"it picks pools by label, and IPAddressPool {quoted(name)} was not found"
            raise unreadable_object(advertisement.source, why)
        return advertisement.pool_labels.matches(dict(self.pools[name].labels))


def _recognise(service: Service, cluster: Cluster) -> str | None:
    if pool := _first_of(service, _ALLOCATED):
        # The annotation outlives MetalLB. Files, though, may only have left its objects out.
        if cluster.from_files or _has_any(cluster, _KINDS):
            return f"its address is from MetalLB's pool {quoted(pool, 80)}"
    elif not service.load_balancer_class and _has_any(cluster, _ADVERTISEMENTS):
        return "it has no class, and MetalLB has advertisements"
    return None


def _select(service: Service, cluster: Cluster) -> Selection:
    if cluster.from_files and not _has_any(cluster, _KINDS):
        raise missing_from_input(*_KINDS)
    pool = _first_of(service, _ALLOCATED + _REQUESTED)
    chosen = [
        each
        for each in cluster.derived(_Configuration).of_pool(pool)
        if each.services is None or each.services.matches(service.labels)
    ]
    if any(key in service.annotations for key in _SHARED):
        # MetalLB will not announce a shared address over L2 once a Service selector is involved.
        over_l2 = [each for each in chosen if each.source.resource is METALLB_L2_ADVERTISEMENTS]
        if any(each.services is not None for each in over_l2):
            chosen = [each for each in chosen if each not in over_l2]
    return announced_by(frozenset(each.source for each in chosen), _nodes, _DROPS)


def _has_any(cluster: Cluster, kinds: Iterable[Resource]) -> bool:
    return any(map(cluster.objects, kinds))


@functools.lru_cache(maxsize=1024)
def _parse(advertisement: CustomObject) -> _Advertisement:
    with reading(advertisement):
        spec = spec_of(advertisement, _Spec)
        return _Advertisement(
            advertisement,
            frozenset(spec.ip_address_pools or ()),
            _any_of(spec.ip_address_pool_selectors),
            _any_of(spec.service_selectors),
        )


def _nodes(advertisement: CustomObject) -> NodeFilter:
    return _any_of(spec_of(advertisement, _Spec).node_selectors) or EVERY_NODE


def _any_of(selectors: _Selectors) -> NodeFilter | None:
    return NodeFilter.any_of(each.parsed() for each in selectors) if selectors else None


def _first_of(service: Service, keys: tuple[str, ...]) -> str:
    return next(filter(None, map(service.annotations.get, keys)), "").strip()


def _remarks(service: Service, nodes: Collection[Node]) -> Iterator[str]:
    if not _first_of(service, _ALLOCATED + _REQUESTED):
        yield "it names no MetalLB pool yet, so the advertisements of every pool are counted"


PROVIDER = Provider(
    name="metallb",
    annotations=_ALLOCATED + _REQUESTED + _SHARED,
    recognise=_recognise,
    select=_select,
    remarks=_remarks,
)
