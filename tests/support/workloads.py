"""Pods, their controllers and their budgets as JSON."""

from tests.support.objects import node, service

HOSTNAME = "kubernetes.io/hostname"


def sized_node(name, cpu="4", labels=None, **others):
    manifest = node(name, {HOSTNAME: name, **(labels or {})}, **others)
    manifest["status"]["allocatable"] = {"cpu": cpu, "memory": "16Gi", "pods": "110"}
    return manifest


def app_service(app, kind="ClusterIP", **others):
    manifest = service(app, kind, **others)
    manifest["spec"]["selector"] = {"app": app}
    return manifest


def owned_by(kind, name, uid="u", api_version="apps/v1"):
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}]


def pod(app, host, number=1, *, ready=True, phase="Running", cpu=None, pause=True, **spec):
    """A ReplicaSet of the app's name controls it, unless `owners` says otherwise."""
    owners = spec.pop("owners", owned_by("ReplicaSet", app))
    container = {"name": "main", "image": "main"}
    if cpu:
        container["resources"] = {"requests": {"cpu": cpu}}
    if pause:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": 0}}}
    metadata = {"name": f"{app}-{number}", "namespace": "shop", "labels": {"app": app}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"ownerReferences": owners},
        # With no grace period an evicted Pod goes at once, and does not wait for a kubelet.
        "spec": {
            "nodeName": host,
            "containers": [container],
            "terminationGracePeriodSeconds": 0,
            **spec,
        },
        "status": {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def pods(app, *hosts, **others):
    return [pod(app, host, number, **others) for number, host in enumerate(hosts, start=1)]


def workload(app, replicas, kind="ReplicaSet", owners=None):
    labels = {"app": app}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "m", "image": "m"}]},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": app, "namespace": "shop", "ownerReferences": owners},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }


def budget(app, name=None, **spec):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app, "namespace": "shop"},
        "spec": {"selector": {"matchLabels": {"app": app}}, **spec},
    }


def apart_from(app, topology_key=HOSTNAME):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology_key}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def store(cluster, manifest):
    """Create one in a cluster, with its status as a kubelet would report it."""
    root = "/api" if manifest["apiVersion"] == "v1" else "/apis"
    plural, metadata = f"{manifest['kind'].lower()}s", manifest["metadata"]
    path = f"{root}/{manifest['apiVersion']}/namespaces/{metadata['namespace']}/{plural}"
    stored = cluster.api.call("POST", path, manifest).body
    if "status" in manifest:
        status = {"status": manifest["status"]}
        cluster.api.call("PATCH", f"{path}/{metadata['name']}/status", status)
    return stored


def remove_all(cluster):
    for path in (
        "/apis/policy/v1/namespaces/shop/poddisruptionbudgets",
        *(
            f"/apis/apps/v1/namespaces/shop/{k}"
            for k in ("replicasets", "deployments", "statefulsets")
        ),
        "/api/v1/namespaces/shop/pods?gracePeriodSeconds=0",
    ):
        cluster.discard(path)
