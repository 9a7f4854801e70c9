"""The AWS Load Balancer Controller, and the copy of it that EKS Auto Mode runs."""

from webhook._model.objects import NODE_PORT, Service
from webhook._providers.interface import NLB_DELAY, Cluster, Provider, Selection, annotated_selector
from webhook._rules.reasons import Mark
from webhook._rules.selectors import EVERY_NODE, parse_aws, parse_kubernetes, parse_selector

_TYPE = "service.beta.kubernetes.io/aws-load-balancer-type"
_TARGET_TYPE = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type"
_ALB = "alb.ingress.kubernetes.io/"
_ALB_NODE_LABELS = _ALB + "target-node-labels"
_AUTO_MODE_CLASS = "eks.amazonaws.com/nlb"
_CLASSES = ("service.k8s.aws/nlb", _AUTO_MODE_CLASS)

_POSSIBLE_TARGETS = EVERY_NODE.narrowed(
    parse_selector(
        parse_kubernetes,
        "eks.amazonaws.com/compute-type!=fargate,!node-role.kubernetes.io/master,"
        "!alpha.service-controller.kubernetes.io/exclude-balancer",
    )
)
_BUILT_IN = "the controller's own rule (no Fargate or master nodes)"
_DROPS = frozenset({Mark.ANY_EXCLUDE_LABEL, Mark.AUTOSCALER_TAINT, Mark.KARPENTER_TAINT})


def _recognise(service: Service, _: Cluster) -> str | None:
    if name := service.load_balancer_class:
        return f"its class is {name}" if name in _CLASSES else None
    if (_value(service, _TYPE), _value(service, _TARGET_TYPE)) == ("external", "instance"):
        return "its AWS load balancer type is external, with instance targets"
    if _is_behind_alb(service):
        return "it is a NodePort with ALB annotations"
    return None


def _select(service: Service, _: Cluster) -> Selection | None:
    # Auto Mode targets Pods unless it is told otherwise.
    auto_mode = service.load_balancer_class == _AUTO_MODE_CLASS
    if auto_mode and _value(service, _TARGET_TYPE) != "instance":
        return None
    if _is_behind_alb(service) and _ALB_NODE_LABELS in service.annotations:
        labelled = annotated_selector(service, _ALB_NODE_LABELS, parse_aws)
        sources = (_BUILT_IN, _ALB_NODE_LABELS)
        return Selection(_POSSIBLE_TARGETS.narrowed(labelled), _DROPS, sources)
    if service.type == NODE_PORT:
        return Selection(_POSSIBLE_TARGETS, _DROPS, (_BUILT_IN,))
    # An NLB's `target-node-labels` is one of the selectors that count under every provider.
    return Selection(_POSSIBLE_TARGETS, _DROPS, (_BUILT_IN,), delay=NLB_DELAY)


def _is_behind_alb(service: Service) -> bool:
    """Whether an ALB sends traffic to the Service's node ports, as far as the Service shows."""
    return (
        service.type == NODE_PORT
        and _value(service, _ALB + "target-type") != "ip"
        and any(key.startswith(_ALB) for key in service.annotations)
    )


def _value(service: Service, key: str) -> str:
    return service.annotations.get(key, "").strip()


PROVIDER = Provider(
    name="aws", annotations=(_TYPE, _TARGET_TYPE, _ALB), recognise=_recognise, select=_select
)
