"""DNS records for external-dns."""

import contextlib
import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import SYSTEM
from tests.support.objects import (
    EXCLUDE,
    TERMINATING,
    UNREADY,
    addresses,
    endpoint_slice,
    ingress,
    node,
    ours,
    service,
)
from tests.support.waiting import eventually
from tests.support.watcher import Watcher
from webhook._kube.errors import ConflictError
from webhook._model.resources import CRDS, DNS_ENDPOINTS, NODE_ELIGIBILITIES, NODES, SERVICES
from webhook._sandbox.sample import DNS_ENDPOINT_CRD

FLAGS = ("--dns-domain=example.com", "--node-dns-template={name}.nodes.example.com")
NAME = "web.example.com"
PLACEHOLDER = ["203.0.113.123"]


def install_crd(cluster):
    with contextlib.suppress(ConflictError):
        cluster.api.call("POST", CRDS.path(), DNS_ENDPOINT_CRD)
    eventually(lambda: cluster.find(DNS_ENDPOINTS.path()))


@pytest.fixture
def server(cluster):
    install_crd(cluster)
    return cluster.shared(*FLAGS)


def settle(cluster):
    cluster.settle(also=[DNS_ENDPOINTS])


def records_of(stored, srv=False):
    endpoints = stored["spec"]["endpoints"] if stored else []
    return {
        (e["dnsName"], e["recordType"]): e["targets"]
        for e in endpoints
        if srv or e["recordType"] != "SRV"
    }


def records(cluster, name="web", namespace="shop", srv=False):
    settle(cluster)
    return records_of(cluster.find(DNS_ENDPOINTS.path(namespace, name)), srv)


def ttls(cluster):
    settle(cluster)
    endpoints = cluster.api.get(DNS_ENDPOINTS.path("shop", "web"))["spec"]["endpoints"]
    return {each["recordTTL"] for each in endpoints if each["recordType"] != "SRV"}


def test_a_node_port_gets_addresses_of_its_own_families_and_srv_records(cluster, server):
    cluster.given(
        node("n1", internal=["10.0.0.1", "fd00::1"]), node("n2", internal=["10.0.0.2", "fd00::2"])
    )
    manifest = service("web", dns_names=" Web.Example.com. ", dns_ttl="1m")
    manifest["spec"]["ports"] = [
        {"name": "a", "port": 80, "nodePort": 30080},
        {"name": "b", "port": 443, "nodePort": 30443},
        {"name": "c", "port": 53, "nodePort": 30053, "protocol": "UDP"},
    ]
    uid = cluster.create(manifest).body["metadata"]["uid"]
    assert records(cluster, srv=True) == {
        (NAME, "A"): ["10.0.0.1", "10.0.0.2"],
        (f"_web._tcp.{NAME}", "SRV"): [f"0 50 30080 {NAME}.", f"0 50 30443 {NAME}."],
        (f"_web._udp.{NAME}", "SRV"): [f"0 50 30053 {NAME}."],
    }
    assert ttls(cluster) == {60}
    [owner] = cluster.api.get(DNS_ENDPOINTS.path("shop", "web"))["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["uid"]) == ("Service", uid)

    cluster.patch_service("web", {"spec": {"ipFamilyPolicy": "RequireDualStack"}})
    assert records(cluster)[NAME, "AAAA"] == ["fd00::1", "fd00::2"]


def test_public_addresses_win_unless_private_ones_are_asked_for(cluster, server):
    cluster.given(node("n1"), node("n2"), service("web", dns_names=NAME))
    cluster.report("n2", addresses(external=["10.0.0.2"]))  # the hash does not move
    assert records(cluster) == {(NAME, "A"): ["10.0.0.2"]}
    cluster.cordon("n2")  # must not turn a public name private
    assert records(cluster) == {(NAME, "A"): ["10.0.0.2"]}
    cluster.annotate("web", ours(dns_access="Private"))
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1"]}


def test_the_members_stay_when_every_node_goes_unknown(cluster, server):
    cluster.given(node("n1"), node("n2"), service("web", dns_names=NAME))
    cluster.report("n1", ready="Unknown")
    assert records(cluster) == {(NAME, "A"): ["10.0.0.2"]}
    cluster.report("n2", ready="Unknown")
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1", "10.0.0.2"]}
    assert cluster.stamp("web")[1] == "0"


def test_a_name_is_never_missing_or_empty_through_a_services_life(cluster, server):
    def endpoints(*placed):
        return lambda: cluster.replace(endpoint_slice("web", *placed))

    def retype(kind):
        return lambda: cluster.patch_service("web", {"spec": {"type": kind}})

    hostname = {"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.net"}]}}}
    cluster.given(node("n1"), node("n2"), node("n3"), endpoint_slice("web"))
    with Watcher(cluster, DNS_ENDPOINTS.path("shop")) as watcher:
        cluster.create(service("web", local=True, dns_names=NAME))
        assert ttls(cluster) == {10}
        assert server.metric("dns_placeholder", name="web") == 1
        for step in (
            endpoints(("n1", UNREADY)),
            endpoints("n1"),
            endpoints("n1", ("n2", UNREADY)),
            endpoints(("n1", TERMINATING), "n2"),
            endpoints("n2"),
            *(lambda name=name: cluster.cordon(name) for name in ("n1", "n2", "n3")),
            retype("LoadBalancer"),
            lambda: cluster.patch_service("web/status", ingress("203.0.113.7")),
            lambda: cluster.patch_service("web/status", hostname),
            retype("NodePort"),
        ):
            step()
            settle(cluster)
    assert [kind for kind, _ in watcher.seen] == ["ADDED"] + ["MODIFIED"] * 6
    assert [records_of(stored) for _, stored in watcher.seen] == [
        {(NAME, "A"): PLACEHOLDER},
        {(NAME, "A"): ["10.0.0.1"]},
        {(NAME, "A"): ["10.0.0.2"]},
        {(NAME, "A"): PLACEHOLDER},
        {(NAME, "A"): ["203.0.113.7"]},
        {(NAME, "CNAME"): ["lb.example.net"]},
        {(NAME, "A"): ["10.0.0.2"]},
    ]
    assert (ttls(cluster), server.metric("dns_placeholder")) == ({30}, 0)


def test_bad_names_are_warned_of_and_the_rest_published(cluster, server):
    cluster.given(node("n1"))
    names = f"{NAME}, bad_name.example.com, notexample.com, n1.nodes.example.com"
    theirs = {"external-dns.kubernetes.io/hostname": f"{NAME}."}
    warnings = cluster.create(service("web", annotations=theirs, dns_names=names)).warnings
    expected = [
        'nodeward.io/dns-names "bad_name.example.com" is unreadable: it is not a DNS name',
        f'DNS name "{NAME}" is also in external-dns.kubernetes.io/hostname:'
        " the two sources will conflict",
        'DNS name "notexample.com" is not published: it is outside example.com',
        'DNS name "n1.nodes.example.com" is not published: names of that form are kept for nodes',
    ]
    assert warnings == [f"Service shop/web: {each}" for each in expected]
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1"]}
    assert sorted(cluster.events("web")) == sorted(("InvalidConfiguration", e) for e in expected)


@pytest.mark.parametrize("broken", [{"node_selector": "(("}, {"dns_access": "pubic"}])
def test_an_unreadable_value_keeps_the_records_but_not_a_deleted_node(cluster, server, broken):
    cluster.given(node("n1"), node("n2"), service("web", dns_names=NAME, dns_ttl="90"))
    settle(cluster)
    cluster.annotate("web", ours(**broken, dns_ttl="soon", dns_names="web..example.com"))
    cluster.settle()
    cluster.given(node("n3"))
    assert (records(cluster), ttls(cluster)) == ({(NAME, "A"): ["10.0.0.1", "10.0.0.2"]}, {90})
    cluster.discard(NODES.path(name="n1"))
    assert records(cluster) == {(NAME, "A"): ["10.0.0.2"]}


def test_whoever_publishes_a_name_keeps_it_until_it_lets_go(cluster, server):
    cluster.given(node("n1"), service("elder"))
    cluster.given(service("young", namespace="other", dns_names=NAME))
    [warning] = cluster.annotate("elder", ours(dns_names=f"{NAME},elder.example.com")).warnings
    assert "also claimed by Service other/young" in warning
    assert list(records(cluster, "elder")) == [("elder.example.com", "A")]
    assert cluster.events("elder")[0][1].endswith("Service other/young already publishes it")

    cluster.annotate("young", ours(dns_names=None), "other")
    assert (NAME, "A") in records(cluster, "elder")
    assert cluster.find(DNS_ENDPOINTS.path("other", "young")) is None


def test_an_object_that_is_not_ours_is_never_overwritten(cluster, server):
    theirs = DNS_ENDPOINTS.new({"name": "web", "namespace": "shop"}, spec={"endpoints": []})
    cluster.given(node("n1"), theirs)
    before = cluster.versions(DNS_ENDPOINTS)["shop/web"]
    cluster.create(service("web", dns_names=NAME))
    settle(cluster)
    assert "is not nodeward's" in cluster.events("web")[0][1]
    cluster.annotate("web", ours(dns_names=None))
    settle(cluster)
    assert cluster.versions(DNS_ENDPOINTS)["shop/web"] == before

    cluster.annotate("web", ours(dns_names=NAME))
    cluster.discard(DNS_ENDPOINTS.path("shop", "web"))
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1"]}


def test_a_users_copy_of_our_object_is_left_alone(cluster, server):
    cluster.given(node("n1"), service("web", dns_names=NAME))
    copy = eventually(lambda: cluster.find(DNS_ENDPOINTS.path("shop", "web")))
    copy["metadata"] |= {"name": "mine", "resourceVersion": None, "uid": None}
    created = cluster.create(copy).body
    settle(cluster)
    assert cluster.find(DNS_ENDPOINTS.path("shop", "mine")) == created


def test_our_object_is_restored_and_goes_when_the_service_is_not_covered(cluster, server):
    cluster.given(node("n1"), service("web", dns_names=NAME))
    path, expected = DNS_ENDPOINTS.path("shop", "web"), records(cluster, srv=True)
    for edit in (
        {"spec": {"endpoints": []}},
        {"metadata": {"labels": None, "ownerReferences": None}},
    ):
        cluster.api.call("PATCH", path, edit)
        assert records(cluster, srv=True) == expected
    assert cluster.api.get(path)["metadata"].keys() >= {"labels", "ownerReferences"}
    cluster.discard(path)
    assert records(cluster, srv=True) == expected

    cluster.patch_service("web", {"spec": {"type": "ClusterIP"}})
    settle(cluster)
    assert cluster.find(path) is None


def test_a_service_stuck_in_deletion_still_follows_its_nodes(cluster, server):
    manifest = service("web", dns_names=NAME)
    manifest["metadata"]["finalizers"] = ["example.com/stuck"]
    cluster.given(node("n1"), node("n2"), manifest)
    cluster.discard(SERVICES.path("shop", "web"))
    cluster.discard(NODES.path(name="n1"))
    assert records(cluster) == {(NAME, "A"): ["10.0.0.2"]}
    cluster.discard(DNS_ENDPOINTS.path("shop", "web"))  # as a foreground deletion does
    assert records(cluster) == {}


def test_a_local_record_holds_only_nodes_with_a_usable_endpoint_of_its_family(cluster, server):
    manifest = service("web", local=True, dns_names=NAME)
    manifest["spec"]["ipFamilyPolicy"] = "RequireDualStack"
    cluster.given(
        *(node(f"n{n}", internal=[f"10.0.0.{n}", f"fd00::{n}"]) for n in (1, 2, 3)),
        endpoint_slice("web", "n1", "n3"),
        endpoint_slice("web", "n2", name="web-portless", ports=False),
        manifest,
    )
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1", "10.0.0.3"]}
    cluster.create(endpoint_slice("web", ("n1", UNREADY), "n3", name="web-6", family="IPv6"))
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1", "10.0.0.3"], (NAME, "AAAA"): ["fd00::3"]}
    cluster.cordon("n1")
    cluster.cordon("n3")  # not even as a last resort does n2 come in
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1", "10.0.0.3"], (NAME, "AAAA"): ["fd00::3"]}


def test_an_address_that_is_empty_or_no_ip_counts_as_none(cluster, server):
    cluster.given(node("n1", external=["", "n1.example.net"]), service("web", dns_names=NAME))
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1"]}
    assert records(cluster, "node.n1", SYSTEM) == {("n1.nodes.example.com", "A"): ["10.0.0.1"]}
    digest = hashlib.sha256(b"n1 ,10.0.0.1,n1.example.net\n").hexdigest()
    assert cluster.stamp("web") == (f"v1:{digest[:16]}", "1")


def test_a_load_balancer_gets_the_kind_of_address_that_was_asked_for(cluster, server):
    cluster.given(node("n1"), service("web", "LoadBalancer", dns_names=NAME))
    cluster.patch_service("web/status", ingress("192.0.2.20", "10.0.10.4"))
    for access, expected in (
        (None, ["10.0.10.4", "192.0.2.20"]),
        ("private", ["10.0.10.4"]),
        ("public", ["192.0.2.20"]),
        ("pubic", ["192.0.2.20"]),
    ):
        cluster.annotate("web", ours(dns_access=access))
        assert records(cluster) == {(NAME, "A"): expected}


def test_a_nodes_own_ingress_address_leaves_with_it_unless_it_is_the_last(cluster, server):
    one, two, three = (f"10.0.0.{n}" for n in (1, 2, 3))
    cluster.given(node("n1"), node("n2"), service("web", "LoadBalancer", dns_names=NAME))
    cluster.patch_service("web/status", ingress(one, two, three))
    for step, expected in (
        (lambda: None, [one, two, three]),
        (lambda: cluster.create(node("n3", {EXCLUDE: "true"})), [one, two]),
        (lambda: cluster.cordon("n2"), [one]),
        (lambda: cluster.discard(NODES.path(name="n2")), [one]),
        (lambda: cluster.cordon("n1"), [one]),
        (lambda: cluster.patch_service("web/status", ingress(three)), [three]),
    ):
        step()
        assert records(cluster) == {(NAME, "A"): expected}


def test_a_name_is_never_an_alias_of_itself(cluster, server):
    itself = {"status": {"loadBalancer": {"ingress": [{"hostname": NAME}]}}}
    alias = {("www.example.com", "CNAME"): [NAME]}
    cluster.given(node("n1"), service("web", "LoadBalancer", dns_names=f"{NAME},www.example.com"))
    cluster.patch_service("web/status", itself)
    assert records(cluster) == alias
    [(reason, note)] = cluster.events("web")
    assert reason == "InvalidConfiguration"
    assert note.startswith(f'DNS name "{NAME}" gets no CNAME, which would point to itself')

    cluster.patch_service("web/status", ingress("192.0.2.20"))
    settle(cluster)
    cluster.patch_service("web/status", itself)
    assert records(cluster) == alias | {(NAME, "A"): ["192.0.2.20"]}


def test_an_apex_gets_a_warning_and_no_placeholder(cluster, server):
    cluster.given(node("n1"))
    both = service("web", "LoadBalancer", dns_names=f"example.com,{NAME}")
    assert cluster.create(both).warnings == [
        'Service shop/web: DNS name "example.com" is a domain\'s apex: external-dns can update it'
        ' only with a --txt-prefix such as "%{record_type}."'
    ]
    assert records(cluster) == {(NAME, "A"): PLACEHOLDER}
    cluster.patch_service("web/status", ingress("192.0.2.20"))
    assert records(cluster)["example.com", "A"] == ["192.0.2.20"]


def test_a_node_has_a_name_until_it_is_on_its_way_out(cluster, server):
    excluded = {"node.kubernetes.io/exclude-from-external-load-balancers": ""}
    cluster.create(node("n1", excluded, external=["198.51.100.1"], ready="False"))
    assert records(cluster, "node.n1", SYSTEM) == {("n1.nodes.example.com", "A"): ["198.51.100.1"]}
    cluster.cordon("n1")
    assert records(cluster, "node.n1", SYSTEM) == {}
    cluster.cordon("n1", on=False)
    assert records(cluster, "node.n1", SYSTEM)
    cluster.discard(NODES.path(name="n1"))
    assert records(cluster, "node.n1", SYSTEM) == {}


def test_a_ttl_floor_no_srv_and_names_that_outlive_a_cordon(cluster):
    install_crd(cluster)
    server = cluster.serve(*FLAGS, "--dns-min-ttl=1m", "--no-dns-srv", "--node-dns-keep-cordoned")
    cluster.given(service("web", dns_names=NAME))
    assert (records(cluster, srv=True), ttls(cluster)) == ({(NAME, "A"): PLACEHOLDER}, {60})
    assert server.metric("dns_placeholder", name="web") == 1

    cluster.given(node("n1"), node("n2"))
    cluster.cordon("n2")
    assert (records(cluster, srv=True), ttls(cluster)) == ({(NAME, "A"): ["10.0.0.1"]}, {60})
    [own] = cluster.api.get(DNS_ENDPOINTS.path(SYSTEM, "node.n2"))["spec"]["endpoints"]
    assert (own["targets"], own["recordTTL"]) == (["10.0.0.2"], 60)
    cluster.annotate("web", ours(dns_ttl="90"))
    cluster.discard(NODES.path(name="n2"))
    assert (records(cluster, "node.n2", SYSTEM), ttls(cluster)) == ({}, {90})


def test_heartbeats_and_a_restart_write_nothing_and_move_no_name(cluster):
    install_crd(cluster)
    first = cluster.serve(*FLAGS, "--gate-joining-nodes")
    names = [f"n{number}" for number in range(10)]
    cluster.given(*map(node, names), service("a-elder"), service("young", dns_names=NAME))
    settle(cluster)
    cluster.annotate("a-elder", ours(dns_names=NAME))
    kinds = (SERVICES, DNS_ENDPOINTS, NODE_ELIGIBILITIES)
    cluster.settle(also=kinds)
    before, writes = list(map(cluster.versions, kinds)), first.metric("writes_total")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cluster.heartbeat, names * 100))
    cluster.settle()
    assert first.metric("writes_total") == writes

    first.stop()
    second = cluster.launch(*FLAGS, "--gate-joining-nodes", ports=first.ports).wait_ready()
    cluster.settle(also=kinds)
    assert list(map(cluster.versions, kinds)) == before
    assert second.metric("writes_total", result="ok") == 0


def test_the_real_garbage_collector_removes_what_we_own(cluster):
    install_crd(cluster)
    server = cluster.serve(*FLAGS)
    cluster.given(node("n1"), service("web", dns_names=NAME))
    cluster.settle(also=[DNS_ENDPOINTS, NODE_ELIGIBILITIES])
    server.stop()

    def owned():
        return [*cluster.versions(DNS_ENDPOINTS), *cluster.versions(NODE_ELIGIBILITIES)]

    assert owned() == [f"{SYSTEM}/node.n1", "shop/web", "n1"]
    collector = cluster.plane.start_controller_manager()
    try:
        cluster.discard(SERVICES.path("shop", "web"))
        eventually(owned, [f"{SYSTEM}/node.n1", "n1"], timeout=90)
        cluster.discard(NODES.path(name="n1"))
        eventually(owned, [])
    finally:
        collector.kill()


def test_without_the_crd_the_rest_works_and_records_follow_it(cluster):
    cluster.stop_servers()
    crd = CRDS.path(name=DNS_ENDPOINT_CRD["metadata"]["name"])
    cluster.discard(crd)
    eventually(lambda: cluster.find(crd) is None)
    server = cluster.serve(*FLAGS, "--no-dns-placeholder")
    cluster.create(node("n1"), service("web", dns_names=NAME), node("n2"))
    cluster.create(service("lb", "LoadBalancer", dns_names="lb.example.com"))
    cluster.wait_for_nodes("web", "n1", "n2")
    assert server.metric("crd_available", resource="dnsendpoints") == 0

    install_crd(cluster)
    assert records(cluster) == {(NAME, "A"): ["10.0.0.1", "10.0.0.2"]}
    assert records(cluster, "lb") == {}
    [complaint] = [record for record in server.logs() if record["level"] == "warning"]
    assert complaint["crd"] == "dnsendpoints.externaldns.k8s.io"


def test_dry_run_publishes_nothing(cluster):
    install_crd(cluster)
    server = cluster.serve(*FLAGS, "--dry-run")
    cluster.given(
        node("n1"),
        node("n2", {"node.kubernetes.io/exclude-from-external-load-balancers": "nodeward"}),
    )
    cluster.given(service("web", dns_names=NAME))
    for controller in ("dns", "verdicts", "gate"):
        assert server.metric("writes_total", controller=controller, result="dry_run")
    assert cluster.items(DNS_ENDPOINTS) == cluster.items(NODE_ELIGIBILITIES) == []
    assert cluster.node("n2")["metadata"]["labels"]
