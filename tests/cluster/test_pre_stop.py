"""The preStop sleep, on Pods that a real API server admits."""

import json
import signal

import pytest

from tests.support.objects import service
from tests.support.waiting import eventually
from webhook._model.resources import NAMESPACES, PODS

SLEEP = {"sleep": {"seconds": 5}}
HOOK = {"exec": {"command": ["true"]}}
PORTS = {"ports": [{"containerPort": 80}]}
NO = {"nodeward.io/protect": "false"}
GRACE = "terminationGracePeriodSeconds"


def pod(*containers, namespace="shop", grace=None, **metadata):
    named = [{"name": f"c{n}", "image": "i", **c} for n, c in enumerate(containers or [PORTS])]
    spec = {"containers": named} | ({} if grace is None else {GRACE: grace})
    return PODS.new({"name": "p", "namespace": namespace, **metadata}, spec=spec)


def owned_by(kind):
    return [{"apiVersion": "v1", "kind": kind, "name": "o", "uid": "1", "controller": True}]


def admitted(cluster, manifest):
    """Each container's lifecycle, and the grace period."""
    spec = cluster.create(manifest, query="?dryRun=All").body["spec"]
    return [each.get("lifecycle") for each in spec["containers"]], spec[GRACE]


PAUSED, UNCHANGED = ([{"preStop": SLEEP}], 35), ([None], 30)


@pytest.fixture
def server(cluster):
    server = cluster.shared("--protect-pods")
    eventually(lambda: admitted(cluster, pod()), PAUSED)
    return server


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (pod({"readinessProbe": HOOK}), PAUSED),
        (pod(ownerReferences=owned_by("ReplicaSet")), PAUSED),
        (pod(PORTS | {"lifecycle": {}}, grace=0), ([{"preStop": SLEEP}], 5)),
        (pod(grace=-3), ([{"preStop": SLEEP}], 6)),  # the API server reads it as 1
        (pod(grace=2**63 - 1), ([None], 2**63 - 1)),
        (
            pod(PORTS, {"lifecycle": {"postStart": HOOK}}),
            ([{"preStop": SLEEP}, {"postStart": HOOK, "preStop": SLEEP}], 35),
        ),
        (pod({}, labels={"app": "unselected"}), UNCHANGED),
        (pod(annotations={"meta.helm.sh/release-name": "r"}), UNCHANGED),
    ],
)
def test_what_a_reviewed_pod_gets(cluster, server, manifest, expected):
    assert admitted(cluster, manifest) == expected
    assert server.metric("reviews_total", outcome="error") == 0


@pytest.mark.parametrize(
    "manifest",
    [
        pod(PORTS, {"lifecycle": {"preStop": HOOK}}),
        pod(ownerReferences=owned_by("Job")),
        pod(namespace="kube-system"),
        pod(labels=NO),
        pod(annotations=NO),
        pod({}),
    ],
)
def test_the_api_server_skips_pods_that_would_not_change(cluster, server, manifest):
    before = server.metric("reviews_total", kind="Pod")
    lifecycles, grace = admitted(cluster, manifest)
    assert (lifecycles[0], grace) == (None, 30)
    assert server.metric("reviews_total", kind="Pod") == before > 0


def test_a_service_that_selects_the_pod_is_enough(cluster, server):
    manifest = service("web", "ClusterIP")
    manifest["spec"]["selector"] = {"app": "web"}
    cluster.given(manifest)
    labels = {"app": "web", "more": "labels"}
    assert admitted(cluster, pod({}, labels=labels)) == PAUSED
    assert admitted(cluster, pod({}, labels=labels, namespace="other")) == UNCHANGED


@pytest.mark.parametrize("field", ["labels", "annotations"])
def test_a_namespace_can_opt_out(cluster, server, field):
    path = NAMESPACES.path(name="other")
    cluster.api.call("PATCH", path, {"metadata": {field: NO}})
    try:
        eventually(lambda: admitted(cluster, pod(namespace="other")), UNCHANGED)
    finally:
        cluster.api.call("PATCH", path, {"metadata": {field: dict.fromkeys(NO)}})
    eventually(lambda: admitted(cluster, pod(namespace="other")), PAUSED)


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side=true"])
@pytest.mark.parametrize(("grace", "stored"), [(None, 35), (20, 20)])
def test_a_bare_pod_can_be_applied_again(cluster, server, how, grace, stored):
    try:
        for _ in range(2):
            applied = cluster.kubectl("apply", how, "-f-", "-ojson", stdin=pod(grace=grace))
            assert json.loads(applied.stdout)["spec"][GRACE] == stored
    finally:
        cluster.discard(PODS.path("shop", "p"))


def test_a_review_reads_only_a_namespace_that_the_watch_has_yet_to_show(cluster, proxy):
    server = cluster.serve("--protect-pods", through=proxy)
    eventually(lambda: "shop" in server.cached("namespaces"))
    proxy.held.add("namespaces")
    cluster.api.call("POST", NAMESPACES.path(), {"metadata": {"name": "new", "annotations": NO}})
    eventually(lambda: admitted(cluster, pod()), PAUSED)
    assert admitted(cluster, pod(namespace="new")) == UNCHANGED
    assert [proxy.count("GET", f"/namespaces/{name}") for name in ("shop", "new")] == [0, 1]


def test_pods_are_created_while_nodeward_is_hung_or_dead(cluster, server):
    try:
        for number in (signal.SIGSTOP, signal.SIGKILL):
            server.signal(number)
            assert admitted(cluster, pod()) == UNCHANGED
    finally:
        cluster.stop_servers()
