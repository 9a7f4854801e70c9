"""ServiceLB, which k3s ships: for each Service, a DaemonSet that listens on its nodes' ports."""

from collections.abc import Collection, Iterator

from webhook._model.objects import Node, Service, Taint
from webhook._providers.interface import Cluster, Provider, Selection
from webhook._rules.messages import node_phrase
from webhook._rules.selectors import EVERY_NODE, from_fields
from webhook._rules.text import first_few, one_line

_ENABLE = "svccontroller.k3s.cattle.io/enablelb"
_POOL = "svccontroller.k3s.cattle.io/lbpool"
_LEVER = f"the node label {_ENABLE}"
# ServiceLB tolerates the first three. The last are conditions, which have reasons of their own.
_HARMLESS_TAINTS = (
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "CriticalAddonsOnly",
    "node.kubernetes.io/",
)


def _recognise(service: Service, cluster: Cluster) -> str | None:
    if service.load_balancer_class:
        return None
    if cluster.any_node_runs_on("k3s"):
        return "it has no class, and a node has a k3s provider ID"
    if cluster.any_node_has_label(_ENABLE):
        return f"it has no class, and a node has the label {_ENABLE}"
    return None


def _select(service: Service, cluster: Cluster) -> Selection:
    # The first node to get the label, with any value, turns selection on for every Service.
    if not cluster.any_node_has_label(_ENABLE):
        return Selection(lever=_LEVER)
    pool = service.labels.get(_POOL, "")
    labels = {_ENABLE: "true"} | ({_POOL: pool} if pool else {})
    sources = tuple(f"{key}={one_line(value, 64)}" for key, value in labels.items())
    return Selection(EVERY_NODE.narrowed(from_fields(labels, None)), sources=sources, lever=_LEVER)


def _remarks(service: Service, nodes: Collection[Node]) -> Iterator[str]:
    if tainted := [node.name for node in nodes if any(map(_keeps_pods_off, node.taints))]:
        listed = first_few(map(node_phrase, tainted), len(tainted), 80)
        yield (
            f"a taint keeps ServiceLB's Pods off {listed}; such a node takes traffic only while"
            " a Pod from before the taint still runs there"
        )


def _keeps_pods_off(taint: Taint) -> bool:
    return taint.effect != "PreferNoSchedule" and not taint.key.startswith(_HARMLESS_TAINTS)


PROVIDER = Provider(name="k3s", recognise=_recognise, select=_select, remarks=_remarks)
