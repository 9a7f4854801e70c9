"""Three LoadBalancer Services with real Pods, one for each way that a drain can lose requests."""

import json
from pathlib import Path

from tests.support.kind import CHECKOUT
from tests.support.objects import service

NAMESPACE = "shop"
# For each Service: the kind of its workload, and whether its traffic policy is Local.
SERVICES = {
    "cluster": ("Deployment", False),
    "local": ("Deployment", True),
    "local-daemonset": ("DaemonSet", True),
}
REPLICAS = 2
_PORT = 8000


def deploy(cluster):
    # kind's kube-proxy has no request, so Pods that are starting can starve it past a preStop.
    proxy = "daemonset/kube-proxy"
    cluster.kubectl("set", "resources", proxy, "--namespace=kube-system", "--requests=cpu=100m")
    cluster.wait_for_rollout("kube-system", proxy)
    items = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}]
    for name, (kind, local) in SERVICES.items():
        items += [service_of(name, local), workload_of(name, kind)]
        if kind == "Deployment":
            items.append(budget_of(name))
    manifest = {"apiVersion": "v1", "kind": "List", "items": items}
    cluster.kubectl("apply", "--filename=-", input=json.dumps(manifest))
    give_addresses(cluster, SERVICES)


def give_addresses(cluster, names):
    """What a cloud's controller would do. No request is sent to the address."""
    status = {"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.1"}]}}}
    patch = ["--subresource=status", "--type=merge", f"--patch={json.dumps(status)}"]
    cluster.kubectl("patch", "services", *names, f"--namespace={NAMESPACE}", *patch)


def wait_until_ready(cluster):
    for name, (kind, _) in SERVICES.items():
        cluster.wait_for_rollout(NAMESPACE, f"{kind}/{name}")


def service_of(name, local):
    manifest = service(name, "LoadBalancer", namespace=NAMESPACE, local=local)
    manifest["spec"] |= {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": _PORT}]}
    return manifest


def workload_of(name, kind):
    selector = {"matchLabels": {"app": name}}
    container = {
        "name": "web",
        "image": CHECKOUT.image,  # It has Python, and the workers have it already.
        "command": ["python", "-c", Path(__file__).with_name("web.py").read_text(), str(_PORT)],
        "readinessProbe": {"tcpSocket": {"port": _PORT}, "periodSeconds": 1},
        # Without a request, a neighbour that is starting can starve the server.
        "resources": {"requests": {"cpu": "200m"}},
        # The server outlives its endpoint, so that kube-proxy has time to drop it.
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", "3"]}}},
    }
    pod = {"containers": [container]}
    spec = {"selector": selector, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}}
    if kind == "Deployment":
        spec["replicas"] = REPLICAS
        apart = [{"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}]
        pod["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}
        }
    return _object("apps/v1", kind, name, spec)


def budget_of(name):
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": name}}}
    return _object("policy/v1", "PodDisruptionBudget", name, spec)


def _object(version, kind, name, spec):
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
