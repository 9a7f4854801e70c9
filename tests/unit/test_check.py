"""`nodeward check`, held to `simulate delete`."""

import json
import random

import pytest

from tests.support import naive
from tests.support.cli import run
from tests.support.objects import UNREADY, endpoint_slice, ingress, node, service

ZONE = "topology.kubernetes.io/zone"
NODES = [node("n1", {ZONE: "a"}), node("n2", {ZONE: "a"}), node("n3", {ZONE: "b"}, cordoned=True)]
HEALTHY = [service("web", "LoadBalancer") | ingress("203.0.113.7"), endpoint_slice("web", "n1")]


def on(cluster, *arguments):
    return run(*arguments, "-f", "-", stdin=json.dumps(cluster).encode())


def items(cluster, *arguments):
    return json.loads(on(cluster, *arguments, "-o", "json").stdout)["items"]


def test_each_failure_says_what_to_do():
    cluster = [
        *NODES,
        *HEALTHY,
        service("down"),
        endpoint_slice("down", ("n1", UNREADY)),
        service("nowhere", node_selector="pool=x"),
        service("few", min_eligible_nodes="3"),
        service("local", local=True),
        endpoint_slice("local", "n3"),
        service("odd", min_eligible_nodes="two"),
        service("typo", "ClusterIP", node_selecter="a=b"),
        service("ignored", ignore="true", node_selector="pool=x"),
        service("optional", min_eligible_nodes="0", node_selector="pool=x"),
    ]
    result = on(cluster, "check")
    assert (result.code, result.stderr) == (1, "")
    assert result.stdout.splitlines() == [
        "FAIL  shop/down: it has no serving nodes: it has no working endpoint on any node",
        "      Get a Pod of it running and ready.",
        "FAIL  shop/nowhere: it has no serving nodes: no node matches its node selector"
        " (NotSelected)",
        "      Add nodes that match its node selector, or widen the selector.",
        "FAIL  shop/few: it has 2 eligible nodes, below its minimum of 3",
        "      Uncordon, restore or add nodes, or lower nodeward.io/min-eligible-nodes.",
        'FAIL  shop/local: it has no eligible nodes: node "n3" is cordoned; it is still served by'
        " 1 node",
        "      Run ready Pods on more nodes, or restore the nodes that have them.",
        'FAIL  shop/odd: nodeward.io/min-eligible-nodes "two" is unreadable: use a whole number,'
        ' such as "2"',
        "      Correct or remove the annotation nodeward.io/min-eligible-nodes.",
        "FAIL  shop/typo: nodeward.io/node-selecter is not a Service annotation that nodeward"
        " knows; did you mean nodeward.io/node-selector?",
        "      Correct or remove the annotation nodeward.io/node-selecter.",
        "",
        "Failed: 6 of 8 Services.",
    ]
    reasons = ["NotServing"] * 2 + ["BelowMinimum"] * 2 + ["Unreadable", "UnknownKey"]
    assert [each["reason"] for each in items(cluster, "check")] == reasons


def test_a_pending_address_is_only_a_note():
    result = on([*NODES, *HEALTHY, service("new", "LoadBalancer")], "check", "-o", "json")
    data = json.loads(result.stdout)
    assert (result.code, data["passed"]) == (0, True)
    assert [(i["name"], i["reason"], i["fails"]) for i in data["items"]] == [
        ("new", "PendingAddress", False)
    ]


def test_manifests_alone_have_their_annotations_checked():
    manifests = [service("web", "LoadBalancer", local=True, min_eligible_nodes="2")]
    assert on(manifests, "check") == (
        0,
        "Passed: the annotations of 1 Service.\n",
        "note: the input has no Nodes, so only annotations were checked\n",
    )
    assert on([*manifests, service("odd", node_selector="a in")], "check").code == 1


@pytest.mark.parametrize("seed", range(15))
def test_surviving_agrees_with_simulating_each_loss(seed):
    cluster = naive.random_cluster(random.Random(seed))
    for each in cluster:
        if zone := each["kind"] == "Node" and each["metadata"]["labels"].get("zone"):
            each["metadata"]["labels"][ZONE] = zone
    losses = {("NodeLoss", name): [name] for name in naive.NODE_NAMES}
    losses |= {("ZoneLoss", zone): ["-l", f"{ZONE}={zone}"] for zone in "ab"}
    losses["ZoneLoss", "<none>"] = ["-l", f"!{ZONE}"]

    simulated = set()
    for loss, nodes in losses.items():
        result = on(cluster, "simulate", "delete", *nodes, "-o", "json")
        if result.stdout:  # or no node matches, or there is no breach and a doubt
            simulated |= {
                (*loss, i["name"]) for i in json.loads(result.stdout)["items"] if i["breach"]
            }
    found = items(cluster, "check", "--survive=node", "--survive=zone")
    assert {(i["reason"], loss, i["name"]) for i in found for loss in i["losses"]} == simulated


def test_a_loss_is_named_with_its_remedy():
    cluster = [*NODES, node("n4", {ZONE: "b"}), *HEALTHY[:1], endpoint_slice("web", "n1", "n2")]
    cluster.append(service("api", min_eligible_nodes="3"))
    assert on(cluster, "check").code == 0
    result = on(cluster, "check", "--survive=node", "--survive=zone")
    assert result.code == 1
    assert result.stdout.splitlines()[:6] == [
        'FAIL  shop/api: without node "n1" it would have 2 eligible nodes, below its minimum of 3;'
        " nor can it do without n2, n4",
        "      Add or restore a node, or lower nodeward.io/min-eligible-nodes.",
        'FAIL  shop/api: without zone "a" it would have 2 serving nodes, below its minimum of 3;'
        " nor can it do without b",
        "      Give it more nodes in other zones, or lower nodeward.io/min-eligible-nodes.",
        'FAIL  shop/web: without zone "a" it would have no serving nodes',
        "      Spread its Pods over more zones.",
    ]


@pytest.mark.parametrize(
    ("cluster", "flags", "cause"),
    [
        (NODES, (), "there are no Services"),
        (HEALTHY, ("--survive=node",), "--survive needs Nodes"),
        (HEALTHY, ("--survive=zone",), "--survive needs Nodes"),
        ([node("n1"), *HEALTHY], ("--survive=zone",), f"no Node has the label {ZONE}"),
        ([*NODES, service("local", local=True)], (), "Local Services need their EndpointSlices"),
        ([*NODES, *HEALTHY, service("local", local=True)], (), "shop/local cannot be judged"),
        ([*NODES, *HEALTHY], ("--wait=1m",), "cannot be used with -f"),
    ],
)
def test_it_does_not_pass_without_knowing(cluster, flags, cause):
    result = on(cluster, "check", *flags)
    assert (result.code, result.stdout, cause in result.stderr) == (2, "", True), result
