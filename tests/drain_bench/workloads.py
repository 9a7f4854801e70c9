"""What the benchmark sends requests to: the careful shop, and four ordinary workloads."""

import json
from dataclasses import dataclass

from tests.kind import shop


@dataclass(frozen=True)
class Workload:
    title: str
    replicas: int
    pre_stop: bool = False
    local: bool = False
    budget: tuple[str, int] | None = None
    static_pool: bool = False  # a NodePort, in a pool that does not follow the exclude label


_ONE_AT_A_TIME = ("maxUnavailable", 1)
# Unless the Pod is replaced first, its budget blocks the drain for ever.
STUCK = "one-local"
ORDINARY = {
    "two": Workload("2 replicas, no preStop", 2, budget=_ONE_AT_A_TIME),
    "one": Workload("1 replica, no preStop", 1),
    STUCK: Workload("1 Local replica, minAvailable: 1", 1, local=True, budget=("minAvailable", 1)),
    "static": Workload(
        "NodePort in a static pool", 2, pre_stop=True, budget=_ONE_AT_A_TIME, static_pool=True
    ),
}
TITLES = {name: each.title for name, each in ORDINARY.items()} | {
    "cluster": "Careful: 2 replicas",
    "local": "Careful: 2 Local replicas",
    "local-daemonset": "Careful: Local DaemonSet",
}
STATIC = [name for name, each in ORDINARY.items() if each.static_pool]


def deploy(cluster):
    shop.deploy(cluster)
    items = [item for name, each in ORDINARY.items() for item in _manifests(name, each)]
    manifest = {"apiVersion": "v1", "kind": "List", "items": items}
    cluster.kubectl("apply", "--filename=-", input=json.dumps(manifest))
    shop.give_addresses(cluster, ORDINARY.keys() - STATIC)


def restart(cluster):
    """Only a new Pod gains or loses the preStop sleep."""
    names = [f"deployment/{name}" for name, each in ORDINARY.items() if not each.pre_stop]
    cluster.kubectl("rollout", "restart", f"--namespace={shop.NAMESPACE}", *names)


def wait_until_ready(cluster):
    shop.wait_until_ready(cluster)
    for name in ORDINARY:
        cluster.wait_for_rollout(shop.NAMESPACE, f"deployment/{name}")


def nodes_that_serve(cluster):
    fewer = {"local": shop.REPLICAS} | {n: e.replicas for n, e in ORDINARY.items() if e.local}
    return dict.fromkeys(TITLES, len(cluster.workers)) | fewer


def _manifests(name, workload):
    service = shop.service_of(name, workload.local)
    if workload.static_pool:
        service["spec"]["type"] = "NodePort"
    yield service

    deployment = shop.workload_of(name, "Deployment")
    deployment["spec"]["replicas"] = workload.replicas
    pod = deployment["spec"]["template"]["spec"]
    if not workload.pre_stop:
        del pod["containers"][0]["lifecycle"]
    if workload.replicas == 1:
        del pod["affinity"]
    yield deployment

    if workload.budget:
        budget = shop.budget_of(name)
        budget["spec"] = dict([workload.budget], selector=budget["spec"]["selector"])
        yield budget
