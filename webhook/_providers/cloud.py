"""A load balancer that Kubernetes' service controller keeps, inside a cloud controller."""

from webhook._model.objects import Service
from webhook._providers.interface import Provider, Selection, Surroundings
from webhook._rules.marks import Mark

_AWS = "service.beta.kubernetes.io/aws-load-balancer-"
_DROPS = frozenset({Mark.EXCLUDE_LABEL, Mark.DELETING})
# kube-proxy fails its own health check under this taint, but not that of a Local Service.
_DROPS_UNLESS_LOCAL = _DROPS | {Mark.AUTOSCALER_TAINT}


def _recognise(service: Service, _: Surroundings) -> str | None:
    return "it is of type LoadBalancer"


def _select(service: Service, _: Surroundings) -> Selection | None:
    annotations = service.annotations
    if (
        annotations.get(_AWS + "nlb-target-type", "").strip() == "ip"
        or annotations.get(_AWS + "type", "").strip() == "nlb-ip"
    ):
        return None
    return Selection(drops=_DROPS if service.local else _DROPS_UNLESS_LOCAL)


PROVIDER = Provider(
    name="cloud",
    annotations=(_AWS + "nlb-target-type", _AWS + "type"),
    recognise=_recognise,
    select=_select,
)
