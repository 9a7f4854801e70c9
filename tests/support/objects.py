"""Kubernetes objects as JSON, with only what a test cares about spelled out."""

import hashlib
import json
import zlib

from webhook._engine.snapshot import Snapshot
from webhook._model.wire import ENDPOINT_SLICE, NODE, SERVICE
from webhook._rules.settings import RuleSettings

# Spelled out rather than imported: these are the contract.
HASH = "nodeward.io/eligible-nodes-hash"
COUNT = "nodeward.io/eligible-nodes-count"
EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"

READY = {"ready": True}
TERMINATING = {"ready": False, "serving": True, "terminating": True}
UNREADY = {"ready": False, "serving": False}


def address(name):
    """n7 is 10.0.0.7. Other names get some address of their own."""
    number = int(name[1:]) if name[1:].isdigit() else 256 + zlib.crc32(name.encode()) % 60000
    return f"10.0.{number // 256}.{number % 256}"


def hash_of(*names):
    text = "".join(f"{name} {address(name)}\n" for name in sorted(names))
    return "v1:" + hashlib.sha256(text.encode()).hexdigest()[:16]


def conditions(ready="True", network_unavailable=None):
    values = {"Ready": ready, "NetworkUnavailable": network_unavailable}
    return [{"type": kind, "status": status} for kind, status in values.items() if status]


def addresses(internal=(), external=()):
    return [
        *({"type": "InternalIP", "address": each} for each in internal),
        *({"type": "ExternalIP", "address": each} for each in external),
    ]


def taints(*keys):
    return [{"key": key, "effect": "NoSchedule"} for key in keys]


def node(name, labels=None, *, cordoned=False, tainted=(), internal=None, external=(), **health):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": dict(labels or {})},
        "spec": {"unschedulable": cordoned, "taints": taints(*tainted)},
        "status": {
            "conditions": conditions(**health),
            "addresses": addresses([address(name)] if internal is None else internal, external),
        },
    }


def ours(**values):
    """`node_selector="a"` is the annotation `nodeward.io/node-selector: a`."""
    return {f"nodeward.io/{key.replace('_', '-')}": value for key, value in values.items()}


def service(name, kind="NodePort", *, namespace="shop", local=False, annotations=None, **values):
    spec = {"type": kind, "ports": [{"name": "http", "port": 80}]}
    if local and kind != "ClusterIP":
        spec["externalTrafficPolicy"] = "Local"
    metadata = {"name": name, "namespace": namespace}
    if annotations := (annotations or {}) | ours(**values):
        metadata["annotations"] = annotations
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def ingress(*ips):
    return {"status": {"loadBalancer": {"ingress": [{"ip": ip} for ip in ips]}}}


def endpoint_slice(owner, *placed, name=None, namespace="shop"):
    """Each of `placed` is a node's name, or that and the endpoint's conditions."""
    pairs = [(each, READY) if isinstance(each, str) else each for each in placed]
    endpoints = [
        {"addresses": [f"10.244.0.{number}"], "nodeName": host, "conditions": state}
        for number, (host, state) in enumerate(pairs, start=1)
    ]
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": name or f"{owner}-a",
            "namespace": namespace,
            "labels": {"kubernetes.io/service-name": owner},
        },
        "addressType": "IPv4",
        "endpoints": endpoints or None,
    }


def model(manifest):
    codec = {"Node": NODE, "Service": SERVICE, "EndpointSlice": ENDPOINT_SLICE}[manifest["kind"]]
    return codec.read(json.dumps(manifest).encode())


def put(snapshot, manifest):
    method = {"Node": "put_node", "Service": "put_service", "EndpointSlice": "put_slice"}
    getattr(snapshot, method[manifest["kind"]])(model(manifest))


def snapshot_of(*manifests, **rules):
    snapshot = Snapshot(RuleSettings(**rules))
    for manifest in manifests:
        put(snapshot, manifest)
    return snapshot
