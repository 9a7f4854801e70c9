"""A load balancer that Kubernetes' service controller keeps, inside a cloud controller."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from webhook._model.objects import Node, Service
from webhook._providers.interface import (
    DEFAULT_DELAY,
    NLB_DELAY,
    Cluster,
    Provider,
    Selection,
    annotated_selector,
)
from webhook._rules.messages import node_phrase
from webhook._rules.reasons import Mark, Marks
from webhook._rules.selectors import EVERY_NODE, parse_kubernetes, parse_openstack
from webhook._rules.text import first_few

_AWS_TYPE = "service.beta.kubernetes.io/aws-load-balancer-type"
_AWS_NODE_LABELS = "service.beta.kubernetes.io/aws-load-balancer-target-node-labels"
_ORACLE, _ORACLE_NLB = "oci.oraclecloud.com/", "oci-network-load-balancer.oraclecloud.com/"
# GKE's own controller, ingress-gce, keeps these. Their `-legacy` twins are the cloud controller's.
_INGRESS_GCE_CLASSES = (
    "networking.gke.io/l4-regional-internal",
    "networking.gke.io/l4-regional-external",
)
_GKE_CLASSES = (*_INGRESS_GCE_CLASSES, *(name + "-legacy" for name in _INGRESS_GCE_CLASSES))


class _Cloud(NamedTuple):
    name: str
    annotations: tuple[str, ...]
    provider_ids: tuple[str, ...]  # how those of its own nodes start


# These find a node's server by its provider ID alone, and skip a node that has none.
_NEED_PROVIDER_IDS = (
    _Cloud("Hetzner", ("load-balancer.hetzner.cloud/",), ("hcloud://", "hrobot://")),
    _Cloud("Oracle", (_ORACLE, _ORACLE_NLB), ("oci://", "ocid1.")),
)


def _recognise(service: Service, _: Cluster) -> str | None:
    if name := service.load_balancer_class:
        return f"its class is {name}" if name in _GKE_CLASSES else None
    return "it is a LoadBalancer with no class"


def _select(service: Service, cluster: Cluster) -> Selection:
    is_nlb = service.annotations.get(_ORACLE + "load-balancer-type", "").strip().lower() == "nlb"
    dialects = {
        (_ORACLE_NLB if is_nlb else _ORACLE) + "node-label-selector": parse_kubernetes,
        # AWS's cloud controller reads `k` and `k=` as OpenStack's does: the key must exist.
        _AWS_NODE_LABELS: parse_openstack,
    }
    sources = tuple(key for key in dialects if key in service.annotations)
    nodes = EVERY_NODE
    for key in sources:
        nodes = nodes.narrowed(annotated_selector(service, key, dialects[key]))
    delay = NLB_DELAY if service.annotations.get(_AWS_TYPE, "").strip() == "nlb" else DEFAULT_DELAY
    return Selection(nodes, _drops(service, cluster), sources, frozenset(sources), delay)


def _drops(service: Service, cluster: Cluster) -> Marks:
    by_ingress_gce = service.load_balancer_class in _INGRESS_GCE_CLASSES
    ignores_value = by_ingress_gce or cluster.any_node_runs_on("azure")
    drops = {Mark.DELETING, Mark.ANY_EXCLUDE_LABEL if ignores_value else Mark.EXCLUDE_LABEL}
    # kube-proxy fails its own health check under this taint, but not that of a Local Service.
    if by_ingress_gce or not service.local:
        drops.add(Mark.AUTOSCALER_TAINT)
    return frozenset(drops)


def _remarks(service: Service, nodes: Collection[Node]) -> Iterator[str]:
    if service.annotations.get(_AWS_TYPE, "").strip() == "external":
        yield (
            "AWS's cloud controller leaves a load balancer of type external alone, and the AWS Load"
            " Balancer Controller takes it only with a class or an nlb-target-type"
        )
    unknown = [node.name for node in nodes if not node.provider_id]
    for cloud in _NEED_PROVIDER_IDS if unknown else ():
        if any(key.startswith(cloud.annotations) for key in service.annotations) or any(
            node.provider_id.startswith(cloud.provider_ids) for node in nodes
        ):
            listed = first_few(map(node_phrase, unknown), len(unknown), 80)
            yield (
                f"{listed} will not be added to the load balancer:"
                f" {cloud.name} skips a node that has no provider ID"
            )


PROVIDER = Provider(
    name="cloud",
    annotations=(_AWS_TYPE, *(key for cloud in _NEED_PROVIDER_IDS for key in cloud.annotations)),
    recognise=_recognise,
    select=_select,
    remarks=_remarks,
)
