"""Cilium's L2 announcements: a policy picks Services, and the nodes that may answer for them."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from webhook._model.objects import CustomObject, Node, Service
from webhook._model.resources import CILIUM_L2_POLICIES
from webhook._providers.interface import (
    Cluster,
    Provider,
    Selection,
    announced_by,
    missing_from_input,
    reading,
    spec_of,
)
from webhook._rules.selectors import LabelSelector, NodeFilter, Selector

_CLASS = "io.cilium/l2-announcer"


class _Spec(Struct, rename="camel"):
    service_selector: LabelSelector | None = None
    node_selector: LabelSelector | None = None
    load_balancer_ips: bool | None = field(default=None, name="loadBalancerIPs")


class _Policy(NamedTuple):
    source: CustomObject
    services: Selector


def _recognise(service: Service, cluster: Cluster) -> str | None:
    if name := service.load_balancer_class:
        return f"its class is {name}" if name == _CLASS else None
    if any(_policies_of(service, cluster)):
        return "it has no class, and an L2 announcement policy picks it"
    return None


def _select(service: Service, cluster: Cluster) -> Selection:
    if cluster.from_files and not cluster.objects(CILIUM_L2_POLICIES):
        raise missing_from_input(CILIUM_L2_POLICIES)
    selection = announced_by(frozenset(_policies_of(service, cluster)), _nodes)
    return replace(selection, lever="the nodeSelector of its L2 announcement policy")


def _policies_of(service: Service, cluster: Cluster) -> Iterator[CustomObject]:
    if policies := cluster.derived(_announcing):
        labels = {
            **service.labels,
            "io.kubernetes.service.namespace": service.key.namespace,
            "io.kubernetes.service.name": service.key.name,
        }
        yield from (each.source for each in policies if each.services.matches(labels))


def _announcing(cluster: Cluster) -> tuple[_Policy, ...]:
    """A policy announces a load balancer's address only if it says so."""
    policies = []
    for each in sorted(cluster.objects(CILIUM_L2_POLICIES), key=str):
        with reading(each):
            if (spec := spec_of(each, _Spec)).load_balancer_ips:
                policies.append(_Policy(each, (spec.service_selector or LabelSelector()).parsed()))
    return tuple(policies)


def _nodes(policy: CustomObject) -> NodeFilter:
    selector = spec_of(policy, _Spec).node_selector or LabelSelector()
    return NodeFilter.any_of([selector.parsed()])


def _remarks(service: Service, nodes: Collection[Node]) -> Iterator[str]:
    if service.local:
        yield (
            "Cilium may announce a Local Service from a selected node that hosts none of its Pods,"
            " and traffic is then lost"
        )


PROVIDER = Provider(name="cilium", recognise=_recognise, select=_select, remarks=_remarks)
