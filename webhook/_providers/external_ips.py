"""`spec.externalIPs` that are nodes' own addresses: traffic enters through those nodes alone."""

from webhook._model import names
from webhook._model.objects import CLUSTER_IP, LOAD_BALANCER, NODE_PORT, Service
from webhook._providers.interface import Cluster, Provider, Selection, at_addresses


def _recognise(service: Service, cluster: Cluster) -> str | None:
    has_another_way_in = service.ingress or service.annotations.get(names.DNS_NAMES, "").strip()
    if not has_another_way_in and any(map(cluster.is_node_address, service.external_ips)):
        return "its externalIPs are nodes' own addresses"
    return None


def _select(service: Service, _: Cluster) -> Selection:
    return Selection(
        at_addresses(service.external_ips),
        sources=("spec.externalIPs",),
        lever="whatever gives its clients the node's address, such as a DNS record",
    )


PROVIDER = Provider(
    name="external-ips",
    types=(CLUSTER_IP, NODE_PORT, LOAD_BALANCER),
    recognise=_recognise,
    select=_select,
)
