"""From 1.29 the API server does all this itself, so only older ones can show that we do."""

import pytest

from tests.support.api import control_plane
from tests.support.cluster import Cluster
from tests.support.objects import hash_of, ingress, node, service
from tests.support.proxies import ApiProxy
from tests.support.tools import helm_template
from tests.support.waiting import eventually
from webhook._sandbox.programs import control_plane_programs

OLD, NEW = "203.0.113.7", "203.0.113.8"


@pytest.fixture(scope="module", params=["1.22.4", "1.25.3"])
def _old_cluster(request):
    with control_plane(control_plane_programs(request.param)) as plane:
        cluster = Cluster(plane)
        cluster.version = request.param
        yield cluster


@pytest.fixture
def old(_old_cluster):
    yield _old_cluster
    _old_cluster.reset()


def ingress_of(stored):
    return [entry["ip"] for entry in stored["status"]["loadBalancer"].get("ingress", [])]


def retype(cluster, name, kind):
    return cluster.patch_service(name, {"spec": {"type": kind}})


def test_a_type_change_ends_with_no_ingress_and_the_finalizer_kept(old):
    old.shared()
    manifest = service("web", "LoadBalancer")
    manifest["metadata"]["finalizers"] = ["service.kubernetes.io/load-balancer-cleanup"]
    old.given(node("n1"), manifest)
    old.patch_service("web/status", ingress(OLD))

    answer = retype(old, "web", "ClusterIP")
    left_by_the_api_server = old.version == "1.22.4"
    assert ingress_of(answer.body) == [OLD] * left_by_the_api_server
    assert OLD in answer.warnings[0]

    old.settle()
    stored = old.service("web")
    assert ingress_of(stored) == []
    assert "annotations" not in stored["metadata"]
    assert stored["metadata"]["finalizers"] == manifest["metadata"]["finalizers"]
    expected = ["LoadBalancerReleased"] + ["StaleIngressCleared"] * left_by_the_api_server
    assert old.reasons("web") == expected


def test_a_late_status_write_is_stripped_unless_the_service_is_ignored(old):
    old.shared()
    old.given(node("n1"), service("web"), service("theirs", ignore="true"))
    answer = old.patch_service("web/status", ingress(OLD))
    assert ingress_of(answer.body) == []
    assert answer.warnings == [
        "Service shop/web is of type NodePort: its status.loadBalancer.ingress is removed"
    ]
    old.patch_service("theirs/status", ingress(OLD))
    old.settle()
    assert ingress_of(old.service("theirs")) == [OLD]


def test_handlers_are_right_without_match_conditions(old):
    server = old.shared()
    old.given(node("n1"), node("n2"), service("web"), service("plain", "ClusterIP"))
    before = server.metric("reviews_total", kind="Node")
    assert old.patch_node("n1", {"metadata": {"annotations": {"a": "b"}}}).warnings == []
    assert server.metric("reviews_total", kind="Node") == before + 1
    old.cordon("n1")
    old.wait_for_nodes("web", "n2")  # our own write is reviewed here, and must not be undone


def test_ingress_written_while_nodeward_was_away_is_cleared(old):
    old.stop_servers()
    old.create(service("web", "ClusterIP"))
    assert ingress_of(old.patch_service("web/status", ingress(OLD)).body) == [OLD]
    assert (
        f"Leftover ingress on ClusterIP Service shop/web: {OLD}"
        in old.nodeward("status", "-A").stdout
    )

    old.serve()
    eventually(lambda: ingress_of(old.service("web")), [])
    note = f"Removed {OLD} from the status of a ClusterIP Service"
    eventually(lambda: old.events("web"), [("StaleIngressCleared", note)])


def test_a_clearing_that_comes_too_late_leaves_the_new_ingress(old):
    with ApiProxy(old.plane) as proxy:
        server = old.serve(through=proxy)
        old.given(node("n1"), service("web", "LoadBalancer"))
        proxy.hang = lambda request: request.path.endswith("/status")
        retype(old, "web", "ClusterIP")
        # Under our own field manager, which gets it past the webhook.
        old.patch_service("web/status?fieldManager=nodeward", ingress(OLD))
        eventually(lambda: proxy.count("PATCH", "/web/status"))

        retype(old, "web", "LoadBalancer")
        old.patch_service("web/status", ingress(NEW))
        proxy.hang = lambda request: False
        eventually(lambda: server.metric("writes_total", controller="ingress"))
        old.settle()
    assert ingress_of(old.service("web")) == [NEW]
    assert old.stamp("web") == (hash_of("n1"), "1")


def test_the_chart_applies_here(old):
    rendered = helm_template(version=old.version)
    assert "matchConditions" not in rendered
    old.kubectl("apply", "--dry-run=server", "-f", "-", stdin=rendered)
