"""The serving set in reviews, the budget, Events and metrics."""

import pytest

from tests.support.objects import (
    EXCLUDE,
    daemon_set,
    endpoint_slice,
    hash_of,
    node,
    service,
    taints,
)
from tests.support.server import free_ports
from tests.support.waiting import eventually
from webhook._kube.errors import ApiError
from webhook._model.resources import NODES

EDGE = {"pool": "edge"}


@pytest.fixture
def server(cluster):
    return cluster.shared("--enforce", "--not-ready-grace=1h", "--no-node-verdicts")


def balancer(name="web", **options):
    return service(name, "LoadBalancer", **options)


def delete(cluster, name, query=""):
    return cluster.api.call("DELETE", NODES.path(name=name) + query).warnings


def test_the_last_cordoned_host_is_warned_of_and_with_a_minimum_denied(cluster, server):
    cluster.given(node("n1", cordoned=True), node("n2", cordoned=True), node("n3"))
    cluster.given(endpoint_slice("web", "n1", "n2"), balancer(local=True))
    assert server.metric("service_serving_nodes", service_namespace="shop", service="web") == 2
    assert delete(cluster, "n1") == ['node "n1" stops serving 1 Service (shop/web 2 -> 1)']
    assert delete(cluster, "n2", "?dryRun=All") == [
        'Service shop/web would have no serving nodes: node "n2" is being deleted'
    ]

    cluster.annotate("web", {"nodeward.io/min-eligible-nodes": "1"})
    cluster.settle()
    for attempt in (lambda: delete(cluster, "n2"), lambda: cluster.label("n2", {EXCLUDE: ""})):
        with pytest.raises(ApiError, match="shop/web would have no serving nodes, down from 1"):
            attempt()
    assert cluster.reasons("web") == ["NoEligibleNodes"]


def test_deleting_the_hosts_of_a_cluster_service_one_by_one_stops_at_the_last(cluster, server):
    cluster.given(node("n1"), node("n2"), node("n3", EDGE), endpoint_slice("web", "n1", "n2"))
    cluster.given(balancer(min_eligible_nodes="1", node_selector="pool=edge"))
    assert delete(cluster, "n1") == []
    with pytest.raises(ApiError, match=r"no serving nodes.* Add a replica on another node first"):
        delete(cluster, "n2")


def test_a_daemon_sets_selector_is_enforced_and_a_taint_that_only_may_evict_is_not(cluster, server):
    cluster.given(node("n1", EDGE), node("n2"), daemon_set("agent", nodeSelector=EDGE))
    for name, host in (("agent", "n1"), ("web", "n2")):
        cluster.given(
            endpoint_slice(name, host), balancer(name, local=True, min_eligible_nodes="1")
        )
    assert cluster.label("n1", {"unrelated": "yes"}) == []
    with pytest.raises(ApiError, match=r"shop/agent .* Add or restore a node first"):
        cluster.label("n1", {"pool": "general"})
    assert cluster.nodeward("simulate", "label", "n1", "pool-").returncode == 1

    [warning] = cluster.patch_node("n2", {"spec": {"taints": taints("a:NoExecute")}}).warnings
    assert warning.startswith("Service shop/web may have no serving nodes")


def test_the_grace_makes_no_dead_node_a_survivor(cluster, server):
    cluster.given(node("n1"), node("n2"), balancer(min_eligible_nodes="1"))
    cluster.report("n1", ready="False")
    cluster.settle()
    assert cluster.stamp("web") == (hash_of("n1", "n2"), "2")
    with pytest.raises(ApiError, match="would have no serving nodes"):
        cluster.label("n2", {EXCLUDE: "true"})


def test_a_local_service_at_its_minimum_is_told_to_add_a_replica(cluster, server):
    cluster.given(node("n1"), node("n2"), node("n3"), endpoint_slice("web", "n1", "n2"))
    cluster.given(balancer(local=True, min_eligible_nodes="2"))
    assert "Add a replica on another node first" in cluster.try_cordon("n1")


def test_events_name_the_node_that_a_pod_has_left_and_only_a_local_hash_moves(cluster, server):
    cluster.given(node("n1"), node("n2"), endpoint_slice("web", "n2"), endpoint_slice("any", "n2"))
    cluster.given(balancer(local=True), balancer("any"))
    before = cluster.versions()["shop/any"]
    for hosts in ([], ["n1"]):
        for name in ("web", "any"):
            cluster.replace(endpoint_slice(name, *hosts))
        cluster.settle()
    left = 'it no longer has a working endpoint on node "n2"'
    assert cluster.events("web") == [
        ("NoServingNodes", f"Has no serving nodes: {left}"),
        ("NoEligibleNodes", f"Has no eligible nodes: {left} (NoLocalEndpoint)"),
        ("ServingNodesRestored", "Has 1 serving node"),
        ("EligibleNodesRestored", "Has 1 eligible node; its minimum is 1"),
    ]
    assert cluster.reasons("any") == ["NoServingNodes", "ServingNodesRestored"]
    assert cluster.versions()["shop/any"] == before


def test_a_members_service_that_empties_while_nobody_leads_gets_one_event(cluster):
    server = cluster.serve("--hash-scope=members")
    cluster.given(node("n1"), service("web"))
    for _ in range(2):
        server.stop()
        cluster.cordon("n1")
        server = cluster.launch("--hash-scope=members", ports=server.ports).wait_ready()
        eventually(lambda s=server: s.leads)
        cluster.settle()
        assert cluster.reasons("web") == ["NoEligibleNodes"]


def test_without_the_right_to_read_daemon_sets_it_starts_and_says_so(cluster):
    cluster.stop_servers()
    ports = free_ports()
    cluster.register(ports["webhook"])
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodeward"
    stored = cluster.api.get(role)
    stored["rules"] = [rule for rule in stored["rules"] if rule["resources"] != ["daemonsets"]]
    cluster.api.call("PUT", role, stored)
    cluster.create(node("n1", EDGE), endpoint_slice("web", "n1"), balancer(local=True))

    server = cluster.launch(ports=ports).wait_ready()
    cluster.wait_reviewed()
    cluster.wait_for_nodes("web", "n1")
    [complaint] = server.logs("cannot read a kind; what depends on it is not judged")
    assert complaint["resource"] == "daemonsets"
    result = cluster.nodeward(
        "simulate", "label", "n1", "pool-", f"--kubeconfig={cluster.kubeconfig()}"
    )
    assert (result.returncode, "DaemonSets cannot be read" in result.stderr) == (2, True)
    assert "nodeward cannot read DaemonSets" in cluster.label("n1", {"pool": None})[0]
