"""The join gate, and the verdict on each node."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.objects import EXCLUDE, EXCLUDED_BY, excluded_by, node, service, taints
from tests.support.waiting import eventually
from tests.support.watcher import Watcher
from webhook._model.resources import NODE_ELIGIBILITIES, NODES

GATE = "--gate-joining-nodes"
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


@pytest.fixture
def server(cluster):
    return cluster.shared(GATE)


def verdict(cluster, name):
    return cluster.api.get(NODE_ELIGIBILITIES.path(name=name))


def settle(cluster):
    cluster.settle(also=[NODE_ELIGIBILITIES])


def test_no_watcher_sees_a_joining_node_unlabelled_before_it_is_healthy(cluster, server):
    kubelet = {"Impersonate-User": "system:node:n1", "Impersonate-Group": "system:nodes"}
    joining = node("n1", ready="False", network_unavailable="True", tainted=[UNINITIALIZED])
    with Watcher(cluster, NODES.path()) as watcher:
        cluster.api.call("POST", NODES.path(), joining, kubelet)
        cluster.settle()
        assert server.metric("gate_held_seconds", node="n1") > 0
        assert "held by the join gate" in cluster.nodeward("explain", "node/n1").stdout
        cluster.report("n1", network_unavailable="True")
        cluster.settle()
        cluster.report("n1", network_unavailable="False")
        cluster.settle()
        cluster.patch_node("n1", {"spec": {"taints": None}})
        eventually(lambda: excluded_by(cluster.node("n1")) is None)
    assert [excluded_by(each) for _, each in watcher.seen] == ["join-gate"] * 4 + [None]

    cluster.report("n1", ready="False")
    cluster.settle()
    assert excluded_by(cluster.node("n1")) is None
    assert server.metric("gate_held_seconds") == 0


def test_the_gate_holds_a_ready_node_until_its_startup_taint_goes(cluster, server):
    keys = (
        "node.cilium.io/agent-not-ready",
        "readiness.k8s.io/network",
        "startup-taint.cluster-autoscaler.kubernetes.io/gpu",
    )
    cluster.given(*(node(f"n{number}", tainted=[key]) for number, key in enumerate(keys)))
    assert [excluded_by(each) for each in cluster.items(NODES)] == ["join-gate"] * 3
    cluster.patch_node("n1", {"spec": {"taints": None}})
    eventually(lambda: excluded_by(cluster.node("n1")) is None)


def test_the_gate_leaves_healthy_nodes_and_other_peoples_labels_alone(cluster, server):
    assert excluded_by(cluster.create(node("n1", cordoned=True)).body) is None
    cluster.given(node("n2", {EXCLUDE: "false"}, ready="False"), node("n3", ready="False"))
    cluster.label("n3", {EXCLUDE: "theirs"})
    cluster.report("n2")
    cluster.report("n3")
    cluster.settle()
    assert [excluded_by(each) for each in cluster.items(NODES)] == [None, "false", "theirs"]


def test_a_verdict_follows_its_node_with_an_event_for_each_change(cluster, server):
    cluster.create(node("n1"))
    settle(cluster)
    first = verdict(cluster, "n1")
    [condition] = first["status"]["conditions"]
    assert (first["status"]["eligible"], first["status"]["reasons"]) == (True, [])
    assert (condition["type"], condition["status"]) == ("Eligible", "True")
    assert cluster.events("n1", "default") == []

    cluster.patch_node(
        "n1", {"spec": {"unschedulable": True, "taints": taints("karpenter.sh/disrupted")}}
    )
    settle(cluster)
    assert verdict(cluster, "n1")["status"]["reasons"] == ["Cordoned", "RemovalTaint"]
    header, row = cluster.kubectl("get", "nodeeligibilities").stdout.splitlines()
    assert (header.split(), row.split()[:3]) == (
        ["NAME", "ELIGIBLE", "REASON", "SINCE"],
        ["n1", "false", "Cordoned"],
    )

    cluster.patch_node("n1", {"spec": None})
    settle(cluster)
    assert cluster.events("n1", "default") == [
        ("NodeNotEligible", "The node is cordoned, and has the taint karpenter.sh/disrupted"),
        ("NodeEligible", "The node can take traffic"),
    ]


def test_an_edited_or_deleted_verdict_is_restored(cluster, server):
    cluster.create(node("n1"))
    settle(cluster)
    cluster.api.call("PATCH", NODE_ELIGIBILITIES.path(name="n1"), {"status": {"eligible": False}})
    settle(cluster)
    assert verdict(cluster, "n1")["status"]["eligible"] is True
    cluster.discard(NODE_ELIGIBILITIES.path(name="n1"))
    settle(cluster)
    assert verdict(cluster, "n1")["status"]["eligible"] is True


def test_a_release_that_comes_too_late_does_not_take_anothers_label(cluster, proxy):
    server = cluster.serve(GATE, through=proxy)
    cluster.given(node("n1", ready="False"))
    proxy.hang = lambda request: request.path.endswith("/nodes/n1")
    cluster.report("n1")
    eventually(lambda: proxy.count("PATCH", "/nodes/n1"))
    cluster.label("n1", {EXCLUDED_BY: None})  # which makes the exclusion someone else's
    proxy.hang = lambda request: False
    eventually(lambda: server.metric("writes_total", controller="gate"))
    assert excluded_by(cluster.node("n1")) == "true"


def test_with_the_gate_off_held_nodes_are_released_and_a_new_node_gets_a_new_owner(cluster):
    first = cluster.serve(GATE)
    cluster.create(node("n1", ready="False"), node("n2"))
    settle(cluster)
    first.stop()
    cluster.discard(NODES.path(name="n2"))
    uid = cluster.create(node("n2", cordoned=True)).body["metadata"]["uid"]

    cluster.launch(ports=first.ports).wait_ready()
    eventually(lambda: excluded_by(cluster.node("n1")) is None)
    settle(cluster)
    assert [owner["uid"] for owner in verdict(cluster, "n2")["metadata"]["ownerReferences"]] == [
        uid
    ]
    assert cluster.events("n2", "default") == []
    assert excluded_by(cluster.create(node("n3", ready="False")).body) is None


def test_verdicts_take_only_the_writes_that_hashes_leave(cluster, proxy):
    cluster.serve("--kube-api-qps=10", through=proxy)
    cluster.given(node("n0"), *(service(f"web-{number}") for number in range(30)))
    proxy.held.add("nodes")
    names = [f"n{number}" for number in range(1, 31)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cluster.create, map(node, names)))
    since = len(proxy.requests)
    proxy.held.clear()
    cluster.settle()

    paths = [
        path
        for method, path, query, _ in proxy.requests[since:]
        if method != "GET" and "dryRun" not in query
    ]
    last_hash = max(place for place, path in enumerate(paths) if "/services/" in path)
    assert sum("nodeeligibilities" in path for path in paths[:last_hash]) <= 4
    assert len(cluster.items(NODE_ELIGIBILITIES)) == 31
