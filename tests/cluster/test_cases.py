"""Situations that operators have reported, each reduced to its smallest state."""

import itertools
import signal

import pytest

from tests.support.cluster import stamp_of
from tests.support.objects import (
    EXCLUDE,
    HASH,
    READY,
    TERMINATING,
    UNREADY,
    addresses,
    endpoint_slice,
    hash_of,
    ingress,
    node,
    ours,
    service,
    taints,
)
from tests.support.waiting import eventually
from tests.support.watcher import Watcher
from webhook._model.resources import ENDPOINT_SLICES, NODES, SERVICES


@pytest.fixture
def server(cluster):
    return cluster.shared()


@pytest.mark.parametrize("health", [{"ready": "False"}, {"network_unavailable": "True"}])
def test_a_node_that_joins_unhealthy_moves_the_hash_only_once_healthy(cluster, server, health):
    cluster.given(node("n1"), service("web"), service("stable", hash_scope="members"))
    before = cluster.versions()["shop/web"]

    cluster.given(node("n2", **health))
    cluster.wait_for_nodes("stable", "n1", "n2")
    assert cluster.versions()["shop/web"] == before

    cluster.report("n2")
    cluster.wait_for_nodes("web", "n1", "n2")


def test_a_load_balancer_on_a_lone_control_plane_node_is_warned_of_the_label(cluster, server):
    cluster.given(node("n1", {EXCLUDE: ""}))
    answer = cluster.create(service("web", "LoadBalancer"))
    assert answer.warnings == [
        f'Service shop/web would have no eligible nodes: node "n1" has the label {EXCLUDE}'
    ]
    assert stamp_of(answer.body) == ("v1:e3b0c44298fc1c14", "0")


def test_an_exclude_label_set_to_false_is_eligible_with_a_warning(cluster, server):
    cluster.given(node("n1", {EXCLUDE: "true"}), service("web"))
    [warning] = cluster.label("n1", {EXCLUDE: "false"})
    assert "some load balancers exclude on the presence of" in warning
    cluster.wait_for_nodes("web", "n1")

    for value in ("no", "off", "fAlse", "karpenter"):
        assert "no eligible nodes" in cluster.label("n1", {EXCLUDE: value})[0]
        cluster.wait_for_nodes("web")
        cluster.label("n1", {EXCLUDE: None})
        cluster.wait_for_nodes("web", "n1")


def test_cordoning_a_local_services_only_host_empties_it(cluster, server):
    cluster.given(node("n1"), node("n2"), endpoint_slice("web", "n1"), service("web", local=True))
    result = cluster.kubectl("cordon", "n1")
    assert result.stderr == (
        'Warning: Service shop/web would have no eligible nodes: node "n1" is cordoned;'
        " it is still served by 1 node\n"
    )
    cluster.wait_for_nodes("web")


def test_a_local_service_falls_back_to_terminating_endpoints_and_is_at_risk(cluster, server):
    cluster.given(node("n1"), node("n2"), endpoint_slice("web", "n1", ("n2", TERMINATING)))
    cluster.given(service("web", local=True))
    assert cluster.cordon("n1") == [
        "Service shop/web would have only terminating endpoints, on 1 node:"
        " no node with a ready one, below its minimum of 1; it is still served by 1 node"
    ]
    cluster.wait_for_nodes("web", "n2")
    eventually(lambda: cluster.reasons("web"), ["BelowMinimum"])
    assert server.metric("service_eligible_nodes", service="web") == 1
    assert server.metric("service_ready_nodes", service="web") == 0


def test_a_node_takes_its_best_endpoint_in_any_order_of_arrival(cluster, server):
    cluster.given(node("n1"), node("n2"), service("web", local=True))
    slices = [
        endpoint_slice("web", ("n1", READY), name="a"),
        endpoint_slice("web", ("n1", UNREADY), name="b"),
        endpoint_slice("web", ("n2", READY), name="c"),
    ]
    for order in itertools.permutations(slices):
        cluster.given(*order)
        assert cluster.stamp("web") == (hash_of("n1", "n2"), "2")
        cluster.discard(ENDPOINT_SLICES.path("shop"))
        cluster.wait_for_nodes("web")


def test_empty_slices_and_endpoints_on_no_known_node_are_skipped(cluster, server):
    cluster.given(node("n1"), node("n2"), service("web", local=True))
    cluster.given(
        endpoint_slice("web", name="empty"),
        endpoint_slice("web", (None, READY), "elsewhere", ("n1", UNREADY)),
    )
    assert cluster.api.get(ENDPOINT_SLICES.path("shop", "empty"))["endpoints"] is None
    assert cluster.stamp("web") == (hash_of("n1"), "1")
    assert server.metric("undecodable_objects_total") == 0


def test_only_removal_taints_count_and_their_value_does_not(cluster, server):
    cluster.given(node("n1"), node("n2"), node("n3"), service("web"))

    def taint(name, text):
        return cluster.kubectl("taint", "node", name, text, "--overwrite").stderr

    assert "shop/web 3 -> 2" in taint("n1", "ToBeDeletedByClusterAutoscaler=1:NoSchedule")
    assert taint("n2", "DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule") == ""
    assert taint("n3", "gpu=yes:NoSchedule") == ""
    cluster.settle()
    assert cluster.stamp("web") == (hash_of("n2", "n3"), "2")

    before = cluster.versions()
    assert taint("n1", "ToBeDeletedByClusterAutoscaler=2:NoSchedule") == ""
    cluster.settle()
    assert cluster.versions() == before


def test_a_label_writes_only_to_the_service_that_selects_on_it(cluster, server):
    selector = {"loadbalancer.openstack.org/node-selector": "pool=edge"}
    cluster.given(node("n1", {"pool": "edge"}), node("n2"))
    cluster.given(service("edge", annotations=selector), service("web"))
    with Watcher(cluster, SERVICES.path()) as watcher:
        cluster.label("n2", {"pool": "edge"})
        cluster.label("n1", {"unrelated": "yes"})
        cluster.settle()
    assert [(s["metadata"]["name"], stamp_of(s)[0]) for _, s in watcher.seen] == [
        ("edge", hash_of("n1", "n2"))
    ]


def test_a_new_address_moves_the_hash_and_a_new_order_does_not(cluster, server):
    cluster.given(node("n1"), node("n2"), service("web"))
    both = addresses(["10.0.0.2"], ["203.0.113.2"])
    cluster.report("n2", both)
    eventually(lambda: cluster.stamp("web"), ("v1:fcbedd3b977a5216", "2"))

    before = cluster.versions()
    cluster.report("n2", both[::-1])
    cluster.settle()
    assert cluster.versions() == before


def test_a_load_balancer_that_becomes_cluster_ip_is_told_what_it_gave_up(cluster, server):
    manifest = service("web", "LoadBalancer")
    manifest["metadata"]["finalizers"] = ["service.kubernetes.io/load-balancer-cleanup"]
    cluster.given(node("n1"), manifest)
    cluster.patch_service("web/status", ingress("203.0.113.7"))

    answer = cluster.patch_service("web", {"spec": {"type": "ClusterIP"}})
    assert answer.warnings == [
        "Service shop/web gives up its load balancer at 203.0.113.7: update whatever points there"
    ]
    cluster.settle()
    stored = cluster.service("web")
    assert stored["status"] == {"loadBalancer": {}}
    assert "annotations" not in stored["metadata"]
    assert stored["metadata"]["finalizers"] == manifest["metadata"]["finalizers"]
    assert cluster.events("web") == [
        ("LoadBalancerReleased", "Now of type ClusterIP; gave up 203.0.113.7")
    ]


def test_an_operator_that_strips_our_annotations_starts_no_loop(cluster, server):
    cluster.given(node("n1"), node("n2"), service("web"))

    def strip():
        for _ in range(5):
            stored = cluster.service("web")
            del stored["metadata"]["annotations"], stored["metadata"]["managedFields"]
            assert stamp_of(cluster.replace(stored).body)[0]

    strip()
    with Watcher(cluster, SERVICES.path()) as watcher:
        strip()
        cluster.cordon("n1")
        cluster.wait_for_nodes("web", "n2")
        strip()
        cluster.settle()
    assert [stamp_of(each)[0] for _, each in watcher.seen] == [hash_of("n2")]


def test_an_edited_hash_is_put_back(cluster, server):
    cluster.given(node("n1"), service("web"))
    assert stamp_of(cluster.annotate("web", {HASH: "v1:forged"}).body) == (hash_of("n1"), "1")


@pytest.mark.parametrize("mode", [[], ["--server-side"]], ids=["client", "server"])
def test_an_unchanged_manifest_shows_no_diff_after_nodes_change(cluster, server, mode):
    cluster.given(node("n1"), node("n2"))
    manifest = service("web", min_eligible_nodes="1")
    cluster.kubectl("apply", *mode, "-f", "-", stdin=manifest)
    cluster.cordon("n1")
    cluster.wait_for_nodes("web", "n2")

    before = cluster.versions()
    assert cluster.kubectl("diff", *mode, "-f", "-", stdin=manifest).stdout == ""
    cluster.kubectl("apply", *mode, "-f", "-", stdin=manifest)
    assert cluster.versions() == before


def test_two_hundred_emptied_services_are_one_warning_with_the_total(cluster, server):
    cluster.given(node("n1"))
    cluster.create_many(service(f"web-{number:03}") for number in range(200))
    cluster.settle()
    assert cluster.cordon("n1", query="?dryRun=All") == [
        "200 Services would have no eligible nodes (shop/web-000, shop/web-001, and 198 more):"
        ' node "n1" is cordoned; all are still served'
    ]


def test_a_change_to_what_defines_the_set_is_stamped_in_the_same_write(cluster, server):
    cluster.given(node("n1", {"pool": "edge"}), node("n2"), service("web", "ClusterIP"))
    for patch, expected in [
        ({"spec": {"type": "NodePort"}}, (hash_of("n1", "n2"), "2")),
        ({"metadata": {"annotations": ours(node_selector=" pool=edge ")}}, (hash_of("n1"), "1")),
        ({"spec": {"externalTrafficPolicy": "Local"}}, (hash_of(), "0")),
        ({"metadata": {"annotations": ours(hash_scope="Members")}}, (hash_of("n1"), "1")),
        ({"metadata": {"annotations": ours(ignore="TRUE")}}, (None, None)),
    ]:
        answer = cluster.patch_service("web", patch)
        assert (stamp_of(answer.body), answer.warnings) == (expected, [])


def test_an_unreadable_selector_freezes_the_hash_and_is_reported_once(cluster, server):
    cluster.given(node("n1"), node("n2"), service("web"))
    [warning] = cluster.annotate("web", ours(node_selector="pool in (a\nb")).warnings
    assert warning == (
        r'Service shop/web: nodeward.io/node-selector "pool in (a\nb" is unreadable:'
        ' expected ")", found "b"'
    )
    cluster.settle()
    assert cluster.cordon("n1") == []
    cluster.settle()
    assert cluster.stamp("web") == (hash_of("n1", "n2"), "2")
    assert cluster.reasons("web") == ["InvalidConfiguration"]

    assert stamp_of(cluster.annotate("web", ours(node_selector=None)).body) == (hash_of("n2"), "1")


def test_our_annotations_never_tip_a_service_over_the_size_limit(cluster, server):
    cluster.given(node("n1"), service("web"))
    answer = cluster.annotate("web", {"a": "x" * (256 * 1024 - 1)})
    assert stamp_of(answer.body) == (None, None)
    assert "too close to the 256 KiB limit" in answer.warnings[0]
    cluster.settle()
    assert cluster.reasons("web") == ["InvalidConfiguration"]


def test_a_generated_name_and_a_deleted_collection_are_reviewed(cluster, server):
    cluster.given(node("n1", tainted=["gpu"]))
    manifest = service("")
    manifest["metadata"] = {"generateName": "web-", "namespace": "shop"}
    assert stamp_of(cluster.create(manifest).body) == (hash_of("n1"), "1")
    cluster.settle()
    [warning] = cluster.api.call("DELETE", NODES.path()).warnings
    assert warning.endswith('no serving nodes and no eligible nodes: node "n1" is being deleted')


def test_a_node_with_a_finalizer_leaves_when_its_deletion_begins(cluster, server):
    held = node("n1")
    held["metadata"]["finalizers"] = ["karpenter.sh/termination"]
    cluster.given(held, node("n2"), service("web", hash_scope="members"))
    assert "shop/web 2 -> 1" in cluster.api.call("DELETE", NODES.path(name="n1")).warnings[0]
    cluster.wait_for_nodes("web", "n2")


def test_our_field_manager_does_not_exempt_a_node(cluster, server):
    cluster.given(node("n1"), service("web"))
    assert "no eligible nodes" in cluster.cordon("n1", query="?fieldManager=nodeward")[0]


def test_updates_that_cannot_matter_are_not_even_sent(cluster, server):
    cluster.given(node("n1", {"a": "b"}, tainted=["gpu"]), service("web"))
    before = server.metric("reviews_total", outcome="allowed", kind="Node")
    cluster.heartbeat("n1")
    cluster.patch_node("n1", {"metadata": {"annotations": {"note": "hello"}}})
    assert server.metric("reviews_total", outcome="allowed", kind="Node") == before
    cluster.patch_node("n1", {"spec": {"taints": taints("tpu")}})
    assert server.metric("reviews_total", outcome="allowed", kind="Node") == before + 1


def test_events_mark_transitions(cluster, server):
    cluster.given(*map(node, ["n1", "n2", "n3", "n4"]))
    cluster.given(service("web", min_eligible_nodes="3"), service("new", local=True))
    for name in ("n1", "n2", "n3", "n4"):
        cluster.cordon(name)
        cluster.settle()
    cluster.given(node("n5"))
    cluster.given(node("n6"), node("n7"))
    assert cluster.events("web") == [
        ("BelowMinimum", "Has 2 eligible nodes, below its minimum of 3"),
        (
            "NoEligibleNodes",
            'Has no eligible nodes: node "n1" is cordoned (Cordoned, 4 of 4 nodes);'
            " it is still served by 4 nodes",
        ),
        ("BelowMinimum", "Has 1 eligible node, below its minimum of 3"),
        ("EligibleNodesRestored", "Has 3 eligible nodes; its minimum is 3"),
    ]
    assert cluster.events("new") == []  # it has never had a Pod


# The rest need a server of their own.


def test_a_kubelet_restart_within_the_grace_writes_nothing(cluster):
    cluster.serve("--not-ready-grace=1h")
    cluster.given(node("n1"), node("n2"), service("web"))
    before = cluster.versions()
    for ready in ("False", "True"):
        cluster.report("n1", ready=ready)
        cluster.settle()
    assert cluster.versions() == before

    # A review takes the conditions from the snapshot, where n1 is still in.
    cluster.report("n1", ready="False")
    assert "still takes traffic for 1 Service" in cluster.cordon("n1")[0]


def test_every_node_going_unknown_empties_the_set_but_not_the_members(cluster):
    cluster.serve("--not-ready-grace=500ms")
    cluster.given(node("n1"), node("n2"))
    cluster.given(service("web"), service("stable", hash_scope="members"))
    before = cluster.versions()["shop/stable"]
    for name in ("n1", "n2"):
        cluster.report(name, ready="Unknown")
    cluster.wait_for_nodes("web")
    cluster.settle()
    assert cluster.reasons("web") == cluster.reasons("stable")
    assert cluster.reasons("web") == ["NoServingNodes", "NoEligibleNodes"]
    assert cluster.versions()["shop/stable"] == before


def test_a_restart_writes_nothing_and_repeats_no_event(cluster):
    first = cluster.serve()
    cluster.given(node("n1"), endpoint_slice("local", "n1"))
    cluster.given(service("web"), service("local", local=True), service("plain", "ClusterIP"))
    cluster.given(service("empty", node_selector="a=b"), service("typo", hash_scope="all"))
    before = cluster.versions()
    first.stop()

    second = cluster.launch(ports=first.ports).wait_ready()
    eventually(lambda: second.leads)
    cluster.settle()
    assert cluster.versions() == before
    assert second.metric("writes_total", result="ok") == 0
    assert cluster.reasons("empty") + cluster.reasons("typo") == [
        "NoServingNodes",
        "NoEligibleNodes",
        "InvalidConfiguration",
    ]


@pytest.mark.parametrize("fate", [signal.SIGINT, signal.SIGSTOP], ids=["down", "hung"])
def test_writes_succeed_without_the_webhook_and_hashes_catch_up(cluster, fate):
    server = cluster.serve("--enforce", "--gate-joining-nodes")
    cluster.given(node("n1"), node("n2"), service("old", min_eligible_nodes="2"))
    server.stop() if fate == signal.SIGINT else server.signal(fate)

    assert cluster.cordon("n1") == []
    assert stamp_of(cluster.create(service("new")).body) == (None, None)

    if fate == signal.SIGINT:
        cluster.launch(ports=server.ports)
    else:
        server.signal(signal.SIGCONT)
    cluster.wait_for_nodes("old", "n2")
    cluster.wait_for_nodes("new", "n2")
    eventually(lambda: cluster.reasons("old"), ["BelowMinimum"])


def test_the_second_of_two_quick_cordons_knows_of_the_first(cluster, proxy):
    cluster.serve(through=proxy)
    cluster.given(node("n1"), node("n2"), service("web"))
    proxy.held.add("nodes")  # so that only the review of n1 can have told it
    before = cluster.versions()

    rehearsal = cluster.kubectl("cordon", "n1", "n2", "--dry-run=server").stderr
    assert rehearsal.count("puts none at risk") == 2

    first, second = cluster.kubectl("cordon", "n1", "n2").stderr.splitlines()
    assert "puts none at risk" in first
    assert 'no eligible nodes: node "n2" is cordoned' in second
    # What is only assumed never reaches a hash.
    assert cluster.versions() == before
    assert stamp_of(cluster.create(service("new")).body) == (hash_of("n1", "n2"), "2")

    proxy.held.clear()
    cluster.wait_for_nodes("web")


def test_a_load_balancer_gets_the_first_change_at_once_and_the_last_in_the_end(cluster):
    cluster.serve("--load-balancer-interval=4s")
    cluster.given(*map(node, ["n1", "n2", "n3", "n4"]))
    cluster.given(service("lb", "LoadBalancer"), service("web"))
    with Watcher(cluster, SERVICES.path()) as watcher:
        cluster.cordon("n1")
        cluster.wait_for_nodes("lb", "n2", "n3", "n4")
        cluster.cordon("n2")
        cluster.wait_for_nodes("web", "n3", "n4")
        cluster.cordon("n3")
        cluster.wait_for_nodes("lb", "n4")
    counts = [stamp_of(each)[1] for _, each in watcher.seen if each["metadata"]["name"] == "lb"]
    assert counts == ["3", "1"]


def test_dry_run_warns_but_changes_and_denies_nothing(cluster):
    server = cluster.serve("--dry-run", "--enforce", "--gate-joining-nodes")
    cluster.given(node("n1"), node("n2", ready="False"), service("web", min_eligible_nodes="1"))
    cluster.given(service("typo", hash_scope="all"))
    denial, warning, _ = cluster.cordon("n1")
    assert denial.startswith("nodeward --dry-run would deny this: Service shop/web would go from 1")
    assert "no eligible nodes" in warning
    cluster.settle()

    assert cluster.stamp("web") == (None, None)
    assert EXCLUDE not in cluster.node("n2")["metadata"].get("labels", {})
    assert cluster.events("web") == []
    assert server.metric("writes_total") == server.metric("writes_total", result="dry_run") > 0
    assert any(hash_of() in record["body"] for record in server.logs("dry run: not writing"))
