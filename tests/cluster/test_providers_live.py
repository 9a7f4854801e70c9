"""Providers' objects on a real API server, under CRDs that come and go."""

import contextlib
import re

from tests.support.balancers import (
    ALLOCATED,
    alb,
    balancer,
    bgp,
    calico,
    cilium_bgp,
    kube_vip,
    l2,
    l2_policy,
    matching,
    pool,
)
from tests.support.objects import endpoint_slice, ingress, node, service
from tests.support.waiting import eventually
from webhook._model import resources
from webhook._model.kinds import KINDS
from webhook._sandbox.sample import stand_in_crd

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/nodeward"
L2 = resources.METALLB_L2_ADVERTISEMENTS
ZONES = [node("n1", {"zone": "a"}), node("n2", {"zone": "b"}), node("n3")]
# A missing kind is looked for again after a third of this.
PROMPT = "--watch-timeout=3s"


def definition(kind):
    return stand_in_crd(kind.resource, namespaced=kind.namespaced)


@contextlib.contextmanager
def installed(cluster, *groups, oldest=False):
    kinds = [kind for kind in KINDS if kind.resource.group in groups]
    if oldest:
        kinds = [kind._replace(resource=kind.resource.variants[-1]) for kind in kinds]
    paths = [f"{CRDS}/{definition(kind)['metadata']['name']}" for kind in kinds]
    try:
        for kind in kinds:
            cluster.api.call("POST", CRDS, definition(kind))
        eventually(lambda: all(cluster.find(kind.resource.path()) for kind in kinds))
        yield
    finally:
        for path in paths:
            cluster.discard(path)
        eventually(lambda: not any(map(cluster.find, paths)))


def edit(cluster, manifest):
    path = L2.path("other", manifest["metadata"]["name"])
    cluster.api.call("PATCH", path, {"spec": manifest["spec"]})


def test_hashes_follow_metallb_and_cilium_from_their_install_to_their_removal(cluster):
    server = cluster.serve(PROMPT)
    cluster.given(
        *ZONES,
        balancer({ALLOCATED: "blue"}, name="blue"),
        balancer({ALLOCATED: "red"}, name="red"),
        balancer(name="layer-2", of_class="io.cilium/l2-announcer"),
        endpoint_slice("blue", "n3"),
    )
    cluster.wait_for_nodes("blue", "n1", "n2", "n3")
    cluster.wait_for_nodes("layer-2")

    with installed(cluster, "metallb.io", "cilium.io"):
        cluster.create(
            pool("blue"),
            pool("red", {"net": "dmz"}),
            l2("edge", "a", ipAddressPools=["blue"]),
            bgp("core", "a", "b", ipAddressPoolSelectors=matching({"net": "dmz"})),
            l2_policy("all", "b"),
        )
        cluster.wait_for_nodes("blue", "n1")
        cluster.wait_for_nodes("red", "n1", "n2")
        cluster.wait_for_nodes("layer-2", "n2")
        explained = cluster.nodeward("explain", "service/blue", "-n", "shop").stdout
        assert "Nodes by:  L2Advertisement other/edge" in explained
        warnings = cluster.patch_node(
            "n1", {"metadata": {"labels": {"zone": None}}}, query="?dryRun=All"
        ).warnings
        assert any("shop/blue" in each and "no serving nodes" in each for each in warnings)

        cluster.settle()
        before = cluster.versions()
        edit(cluster, l2("edge", "b"))
        cluster.wait_for_nodes("blue", "n2")
        cluster.settle()
        assert [key for key, now in cluster.versions().items() if now != before[key]] == [
            "shop/blue"
        ]

        edit(cluster, l2("edge", "no zone"))
        cause = 'L2Advertisement other/edge is unreadable: "no zone" is not a label value'
        eventually(lambda: any(cause in note for _, note in cluster.events("blue")))
        assert "InvalidConfiguration" in cluster.reasons("blue")
        cluster.settle()
        cluster.wait_for_nodes("blue", "n2")

    cluster.wait_for_nodes("blue", "n1", "n2", "n3")
    cluster.wait_for_nodes("red", "n1", "n2", "n3")
    cluster.wait_for_nodes("layer-2")
    assert server.is_ready()


def test_kinds_that_are_not_installed_share_one_request_in_each_period(cluster, proxy):
    server = cluster.serve(PROMPT, through=proxy)
    proxy.requests.clear()
    eventually(lambda: proxy.count("GET", "/apis") >= 2)
    paths = [path for _, path, *_ in proxy.requests]
    assert [path for path in paths if re.search("metallb|cilium|calico", path)] == []
    assert paths.count("/apis") < 10  # one for each such kind would make that many at once
    assert server.is_ready()


def test_the_refusals_of_an_api_server_that_is_starting_make_no_kind_unreadable(cluster, proxy):
    with installed(cluster, "metallb.io"):
        cluster.create(*ZONES, l2("edge", "a"))
        server = cluster.serve(through=proxy)
        cluster.given(balancer({ALLOCATED: "blue"}))
        cluster.wait_for_nodes("web", "n1")

        refusals = [403, 403]
        proxy.refuse = lambda each: each.path.endswith(L2.plural) and refusals and refusals.pop()
        proxy.drop_watches()
        eventually(lambda: not refusals)
        edit(cluster, l2("edge", "b"))
        cluster.wait_for_nodes("web", "n2")
        assert not server.logs("cannot read a kind; what depends on it is not judged")


def test_without_the_right_to_read_a_kind_its_services_keep_their_hash(cluster):
    with installed(cluster, "metallb.io"):
        cluster.create(*ZONES, l2("edge", "a"))
        cluster.serve(PROMPT)
        cluster.given(balancer({ALLOCATED: "blue"}), service("plain"))
        cluster.wait_for_nodes("web", "n1")

        # Registering again would give the right back, so the next server takes these ports.
        first = cluster.servers[0]
        first.stop()
        rules = cluster.api.get(ROLE)["rules"]
        fewer = [rule for rule in rules if "metallb.io" not in rule["apiGroups"]]
        cluster.api.call("PATCH", ROLE, {"rules": fewer})
        try:
            limited = f"--kubeconfig={cluster.kubeconfig()}"

            def explain():
                return cluster.nodeward("explain", "service/web", "-n", "shop", limited).stderr

            eventually(lambda: "cannot read ipaddresspools.metallb.io" in explain())
            server = cluster.launch(PROMPT, ports=first.ports).wait_ready()
            cluster.given(node("n4", {"zone": "a"}))
            cluster.wait_for_nodes("plain", "n1", "n2", "n3", "n4")
            eventually(lambda: "InvalidConfiguration" in cluster.reasons("web"))
            cluster.wait_for_nodes("web", "n1")
            assert cluster.nodeward("simulate", "delete", "n1", limited).returncode == 2
        finally:
            cluster.api.call("PATCH", ROLE, {"rules": rules})

        cluster.wait_for_nodes("web", "n1", "n4")
        said = server.logs("cannot read a kind; what depends on it is not judged")
        assert [each["resource"] for each in said].count(L2.plural) == 1


def test_hashes_follow_announcers_and_ingresses_that_come_later(cluster):
    server = cluster.serve(PROMPT)
    cluster.given(
        *ZONES, balancer(name="bgp", labels={"by": "bgp"}), balancer(name="vip"), service("site")
    )
    cluster.wait_for_nodes("bgp", "n1", "n2", "n3")

    # Before 1.18, Cilium serves these kinds only as v2alpha1.
    with installed(cluster, "cilium.io", oldest=True):
        for each in cilium_bgp("b", version="v2alpha1", selector={"matchLabels": {"by": "bgp"}}):
            cluster.api.call("POST", f"/apis/cilium.io/v2alpha1/{each['kind'].lower()}s", each)
        vip, route = kube_vip(zone="a"), alb("site", target_node_labels="zone=b")
        cluster.create(vip, route)
        try:
            cluster.wait_for_nodes("bgp", "n2")
            cluster.wait_for_nodes("vip", "n1")
            cluster.wait_for_nodes("site", "n2")
            for name, source in (
                ("bgp", "CiliumBGPClusterConfig racks"),
                ("vip", "DaemonSet kube-system/announcer"),
            ):
                explained = cluster.nodeward("explain", f"service/{name}", "-n", "shop").stdout
                assert f"Nodes by:  {source}" in explained
        finally:
            cluster.discard(resources.DAEMON_SETS.path("kube-system", "announcer"))
            cluster.discard(resources.INGRESSES.path("shop", "site"))
    for name in ("bgp", "vip", "site"):
        cluster.wait_for_nodes(name, "n1", "n2", "n3")
    assert not server.logs("cannot read a kind; what depends on it is not judged")
    assert not server.logs("watch interrupted")


def test_a_forbidden_calico_configuration_costs_one_log_line_and_no_false_safe(cluster):
    with installed(cluster, "crd.projectcalico.org"):
        cluster.create(*ZONES, calico("192.0.2.0/24"))
        first = cluster.serve(PROMPT)
        cluster.given(balancer(), endpoint_slice("web", "n1", "n2"))
        status = resources.SERVICES.path("shop", "web") + "/status"
        cluster.api.call("PATCH", status, ingress("192.0.2.1"))
        limited = f"--kubeconfig={cluster.kubeconfig()}"

        def explain():
            return cluster.nodeward("explain", "service/web", "-n", "shop", limited)

        assert "Provider:  calico" in explain().stdout
        first.stop()
        rules = cluster.api.get(ROLE)["rules"]
        fewer = [rule for rule in rules if "crd.projectcalico.org" not in rule["apiGroups"]]
        cluster.api.call("PATCH", ROLE, {"rules": fewer})
        try:
            eventually(lambda: "cannot read bgpconfigurations" in explain().stderr)
            server = cluster.launch(PROMPT, ports=first.ports).wait_ready()
            assert cluster.nodeward("simulate", "delete", "n3", limited).returncode == 2
            eventually(lambda: "InvalidConfiguration" in cluster.reasons("web"))
        finally:
            cluster.api.call("PATCH", ROLE, {"rules": rules})
        said = server.logs("cannot read a kind; what depends on it is not judged")
        assert [each["resource"] for each in said] == ["bgpconfigurations"]


def test_exclude_says_that_the_label_moves_nothing_for_kube_vip(cluster):
    web = balancer({"kube-vip.io/vipHost": "n1"}) | ingress("192.0.2.1")
    cluster.create(*ZONES, web, endpoint_slice("web", "n2"))
    result = cluster.nodeward("exclude", "n1", "--traffic-delay=0s")
    said = result.stdout + result.stderr
    assert ("shop/web" in said, "kube-vip's DaemonSet" in said) == (True, True)
    assert "out of load balancers" not in said
