"""A load balancer that nodeward does not know."""

from webhook._model.objects import Service
from webhook._providers.interface import (
    Cluster,
    Provider,
    Selection,
    at_addresses,
    has_node_addresses,
)
from webhook._rules.reasons import Mark
from webhook._rules.text import quoted

_GUESS = Selection(
    drops=frozenset({Mark.EXCLUDE_LABEL}),
    guess=True,
    notes=(
        "it is a guess that this load balancer uses every node without the exclude label;"
        " nodeward.io/provider or nodeward.io/node-selector can correct it",
    ),
)


def _recognise(service: Service, cluster: Cluster) -> str:
    if has_node_addresses(service, cluster):
        return "its load balancer's addresses are nodes' own"
    return f"nodeward does not know its class, {quoted(service.load_balancer_class, 80)}"


def _select(service: Service, cluster: Cluster) -> Selection:
    if not has_node_addresses(service, cluster):
        return _GUESS
    return Selection(
        at_addresses(service.ingress_addresses),
        sources=("status.loadBalancer.ingress",),
        lever="the controller that lists the node's address",
    )


PROVIDER = Provider(name="other", recognise=_recognise, select=_select)
