"""Random clusters, and the rules recomputed from scratch with none of nodeward's code."""

import hashlib

from tests.support import objects
from tests.support.objects import EXCLUDE, READY, TERMINATING, UNREADY

NODE_NAMES = [f"n{number}" for number in range(1, 12)]
SERVICE_NAMES = [f"s{number}" for number in range(8)]

_OURS, _OPENSTACK = "nodeward.io/node-selector", "loadbalancer.openstack.org/node-selector"
_SELECTORS = {
    (_OURS, "pool=edge"): lambda labels: labels.get("pool") == "edge",
    (_OURS, "pool in (edge)"): lambda labels: labels.get("pool") == "edge",
    (_OURS, "zone!=a"): lambda labels: labels.get("zone") != "a",
    (_OURS, "!pool,zone"): lambda labels: "pool" not in labels and "zone" in labels,
    (_OPENSTACK, "pool=edge"): lambda labels: labels.get("pool") == "edge",
    (_OPENSTACK, "zone"): lambda labels: "zone" in labels,
}
_AUTOSCALER = "ToBeDeletedByClusterAutoscaler"
_BARRING_TAINTS = ["karpenter.sh/disrupted", "karpenter.sh/unregistered", _AUTOSCALER]


def random_node(rng, name):
    labels = {
        "pool": rng.choice(["edge", "edge", "general", None]),
        "zone": rng.choice(["a", "b", None]),
        EXCLUDE: rng.choice([None] * 8 + ["", "false"]),
    }
    return objects.node(
        name,
        {key: value for key, value in labels.items() if value is not None},
        cordoned=rng.random() < 0.15,
        tainted=rng.choice([[]] * 8 + [["gpu"], *([key] for key in _BARRING_TAINTS)]),
        external=rng.choice([[], [], ["198.51.100.1"], ["198.51.100.2", "2001:db8::2"]]),
        ready=rng.choice(["True"] * 10 + ["False", "Unknown"]),
        network_unavailable=rng.choice([None] * 8 + ["False", "True"]),
    )


def random_service(rng, name):
    annotations = dict(rng.sample(list(_SELECTORS), rng.choice([0, 0, 1, 1, 2])))
    for key, value, odds in (
        ("ignore", "true", 0.1),
        ("hash-scope", "members", 0.2),
        ("min-eligible-nodes", str(rng.randrange(4)), 0.4),
    ):
        if rng.random() < odds:
            annotations[f"nodeward.io/{key}"] = value
    kind = rng.choice(["NodePort", "NodePort", "LoadBalancer", "LoadBalancer", "ClusterIP"])
    manifest = objects.service(name, kind, local=rng.random() < 0.5, annotations=annotations)
    families = rng.choice([["IPv4"], ["IPv4"], ["IPv4", "IPv6"]])
    policy = "RequireDualStack" if families[1:] else "SingleStack"
    manifest["spec"] |= {"ipFamilies": families, "ipFamilyPolicy": policy}
    return manifest


def random_slice(rng, name):
    states = [READY, READY, {}, TERMINATING, UNREADY, {"terminating": True, "serving": False}]
    states.append({"ready": True, "serving": False})
    hosts = [*NODE_NAMES, "unknown", None]
    placed = [(rng.choice(hosts), rng.choice(states)) for _ in range(rng.randrange(5))]
    options = {"family": rng.choice(["IPv4"] * 5 + ["IPv6"]), "ports": rng.random() < 0.9}
    return objects.endpoint_slice(rng.choice(SERVICE_NAMES), *placed, name=name, **options)


def random_cluster(rng):
    return [
        *(random_node(rng, name) for name in NODE_NAMES),
        *(random_slice(rng, f"slice-{number}") for number in range(14)),
        *(random_service(rng, name) for name in SERVICE_NAMES),
    ]


def recompute(manifests):
    """For each covered Service: its three sets, its hash, and its ready count and minimum."""
    nodes, slices, services = (
        [each for each in manifests if each["kind"] == kind]
        for kind in ("Node", "EndpointSlice", "Service")
    )
    result = {}
    for service in services:
        name, annotations = service["metadata"]["name"], service["metadata"].get("annotations", {})
        if service["spec"]["type"] == "ClusterIP" or "nodeward.io/ignore" in annotations:
            continue
        tests = [_SELECTORS[pair] for pair in annotations.items() if pair in _SELECTORS]
        selected = [n for n in nodes if all(t(n["metadata"].get("labels", {})) for t in tests)]
        members = [node for node in selected if not is_excluded(node)]
        own = [s for s in slices if s["metadata"]["labels"]["kubernetes.io/service-name"] == name]
        eligible, best = [node for node in members if _is_fit(node)], 1
        if service["spec"].get("externalTrafficPolicy") == "Local":
            tiers = [
                _best_tier(node, _usable(own, service["spec"]["ipFamilies"])) for node in eligible
            ]
            best = min(filter(None, tiers), default=1)
            eligible = [node for node, tier in zip(eligible, tiers, strict=True) if tier == best]
        result[name] = {
            "members": {node["metadata"]["name"] for node in members},
            "eligible": {node["metadata"]["name"] for node in eligible},
            "serving": _serving(service, selected, own, nodes),
            "ready": len(eligible) if best == 1 else 0,
            "minimum": int(annotations.get("nodeward.io/min-eligible-nodes", 1)),
            "hash": _hash(members if "nodeward.io/hash-scope" in annotations else eligible),
        }
    return result


def without_endpoints(manifests, hosts):
    """The same cluster, once these nodes have lost their Pods."""
    return [
        each | {"endpoints": [e for e in each["endpoints"] or [] if e.get("nodeName") not in hosts]}
        if each["kind"] == "EndpointSlice"
        else each
        for each in manifests
    ]


def is_breach(before, after):
    counts = [(len(before["serving"]), len(after["serving"])), (before["ready"], after["ready"])]
    return any(now < min(was, after["minimum"]) for was, now in counts)


def _serving(service, selected, slices, nodes):
    local = service["spec"].get("externalTrafficPolicy") == "Local"
    entrances = set()
    for node in filter(_is_alive, selected):
        dropped = is_excluded(node) or (not local and _AUTOSCALER in _taints(node))
        if not (dropped and service["spec"]["type"] == "LoadBalancer"):
            entrances.add(node["metadata"]["name"])
    if not slices:
        return set() if local else entrances
    exist = {None, *(node["metadata"]["name"] for node in nodes)}
    by_family = []
    for family in service["spec"]["ipFamilies"]:
        if any(each["addressType"] == family for each in slices):
            hosts = exist & {
                host
                for host, state in _usable(slices, [family])
                if state["ready"] and state["serving"]
            }
            by_family.append(entrances & hosts if local else entrances if hosts else set())
    return min(by_family, key=len, default=set())


def _usable(slices, families):
    defaults = {"ready": True, "serving": True, "terminating": False}
    return [
        (endpoint.get("nodeName"), defaults | endpoint["conditions"])
        for each in slices
        if each["ports"] and each["addressType"] in families
        for endpoint in each["endpoints"] or []
    ]


def is_excluded(node):
    return node["metadata"].get("labels", {}).get(EXCLUDE, "false") != "false"


def _taints(node):
    return {taint["key"] for taint in node["spec"].get("taints", [])}


def _is_alive(node):
    conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
    return conditions.get("Ready") == "True" and conditions.get("NetworkUnavailable") != "True"


def _is_fit(node):
    return (
        not node["spec"].get("unschedulable")
        and _taints(node).isdisjoint(_BARRING_TAINTS)
        and _is_alive(node)
    )


def _best_tier(node, endpoints):
    tiers = []
    for host, state in endpoints:
        if host == node["metadata"]["name"]:
            first = state["ready"] and not state["terminating"]
            tiers.append(1 if first else 2 if state["serving"] and state["terminating"] else 3)
    return min(tiers, default=None)


def _hash(nodes):
    text = ""
    for node in sorted(nodes, key=lambda node: node["metadata"]["name"]):
        addresses = sorted({each["address"] for each in node["status"]["addresses"]})
        text += f"{node['metadata']['name']} {','.join(addresses)}\n"
    return "v1:" + hashlib.sha256(text.encode()).hexdigest()[:16]
