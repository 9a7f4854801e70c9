"""A load balancer of a class that nodeward does not know."""

from collections.abc import Collection, Iterator

from webhook._model.objects import Node, Service
from webhook._providers.interface import Cluster, Provider, Selection
from webhook._rules.reasons import Mark
from webhook._rules.text import quoted

_USUAL = Selection(drops=frozenset({Mark.EXCLUDE_LABEL}))


def _recognise(service: Service, _: Cluster) -> str:
    return f"nodeward does not know its class, {quoted(service.load_balancer_class, 80)}"


def _select(service: Service, _: Cluster) -> Selection:
    return _USUAL


def _remarks(service: Service, nodes: Collection[Node]) -> Iterator[str]:
    yield (
        "it is a guess that this load balancer uses every node without the exclude label;"
        " nodeward.io/provider or nodeward.io/node-selector can correct it"
    )


PROVIDER = Provider(name="other", recognise=_recognise, select=_select, remarks=_remarks)
