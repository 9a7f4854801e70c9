"""The JSON shape of a DaemonSet, as far as it says which nodes its Pods run on."""

from msgspec import field

from webhook._model.objects import DaemonSet, NodeTerm, Toleration
from webhook._model.wire import Codec, Metadata, Shape, WireObject


class _Required(Shape):
    node_selector_terms: tuple[NodeTerm, ...] | None = None


class _NodeAffinity(Shape):
    required_during_scheduling_ignored_during_execution: _Required | None = None


class _Affinity(Shape):
    node_affinity: _NodeAffinity | None = None


class _PodSpec(Shape):
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None


class _Template(Shape):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _PodSpec = field(default_factory=_PodSpec)


class _Spec(Shape):
    template: _Template = field(default_factory=_Template)


class _Wire(WireObject):
    spec: _Spec = field(default_factory=_Spec)


def _to_daemon_set(wire: _Wire) -> DaemonSet:
    template = wire.spec.template
    pod = template.spec
    to_nodes = pod.affinity.node_affinity if pod.affinity else None
    required = to_nodes.required_during_scheduling_ignored_during_execution if to_nodes else None
    return DaemonSet(
        key=wire.metadata.key,
        pod_labels=template.metadata.labels or {},
        node_selector=pod.node_selector or {},
        affinity=(required.node_selector_terms or ()) if required else None,
        tolerations=pod.tolerations or (),
    )


DAEMON_SET = Codec(_Wire, _to_daemon_set)
