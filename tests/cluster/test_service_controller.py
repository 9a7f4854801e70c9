"""What our writes do to a real service controller, and what the guard makes of its Events.

`DRAINS=20 pytest tests/cluster/test_service_controller.py -k drain` is the long form.
"""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.test_guard import evict, evict_in_the_end, given, hosted
from tests.cluster.test_providers_live import installed
from tests.support.balancers import l2, metallb_status, pool
from tests.support.cloud import Cloud, balancer_name
from tests.support.contexts import settings_of
from tests.support.objects import EXCLUDE, balancer, pod_name, service, taints
from tests.support.waiting import eventually
from webhook._model.resources import CRDS, METALLB_STATUSES, PODS
from webhook._sandbox.sample import stand_in_crd

DRAINS = int(os.environ.get("DRAINS", "1"))
DELAY = 4  # in place of 30 s, and the only setting that is not the default
ALL = ["n1", "n2", "n3"]
AUTOSCALER = "ToBeDeletedByClusterAutoscaler"
RESYNC = "resync.nodeward.io/excluded-nodes"
RECORD = "nodeward.io/drain"
# A resync of one Service starts with this call. One for a change of nodes never makes it.
STARTS_RESYNC = "DescribeSubnets"


def defaults():
    """Flags that undo the suite's haste."""
    settings = settings_of()
    return (
        f"--load-balancer-interval={settings.load_balancer_interval}s",
        f"--not-ready-grace={settings.not_ready_grace}s",
        f"--kube-api-qps={settings.kube_api_qps:g}",
    )


@pytest.fixture(scope="module")
def _cloud(_cluster):
    with Cloud(_cluster.plane).running() as cloud:
        yield cloud


@pytest.fixture
def cloud(_cloud, cluster):
    yield _cloud
    _cloud.reset()
    _cloud.check()
    cluster.discard(PODS.path("shop") + "?gracePeriodSeconds=0")


@pytest.fixture
def unguarded(cluster):
    return cluster.shared(*defaults())


@pytest.fixture
def guarded(cluster):
    return cluster.shared(*defaults(), "--guard-drains", f"--traffic-delay={DELAY}s")


class Balanced:
    """A Service on three nodes, with Pods on the first two, once its load balancer has them all."""

    def __init__(self, cluster, cloud, name="web", **options):
        self.cluster, self.cloud, self.name = cluster, cloud, name
        if not cluster.find("/api/v1/nodes/n1"):
            cluster.given(*(cloud.node(each, {"pool": "edge"}) for each in ALL))
        cluster.given(*hosted(name, *ALL[:2]))
        self.stored = cluster.create(service(name, "LoadBalancer", **options)).body
        eventually(lambda: cluster.service(name)["status"]["loadBalancer"], timeout=60)
        assert self.settled() == ALL

    def registered(self):
        return self.cloud.registered(self.stored)

    def settled(self):
        self.cluster.settle()
        self.cloud.wait_idle()
        return self.registered()

    def pod_exists(self):
        return self.cluster.find(PODS.path("shop", pod_name(self.name, "n1"))) is not None

    def evict(self, query=""):
        return evict(self.cluster, self.name, "n1", query)

    def wait_until_settled(self):
        """Until then the guard would put off the label, and so keep it out of any race."""
        eventually(lambda: "to have served" not in str(self.evict("?dryRun=All")))

    def stall_resync(self, cause):
        """Let `cause` start a resync, which lists the nodes and then waits for `cloud.reset`."""
        self.cloud.reset()
        self.cloud.hang = lambda action: action == STARTS_RESYNC
        cause()
        eventually(lambda: STARTS_RESYNC in self.cloud.calls)


# With the guard off


def test_someone_elses_label_sticks_and_so_does_its_removal(cluster, cloud, unguarded):
    """The label arrives during the resync that our hash write started, and changes no hash."""
    web = Balanced(cluster, cloud)
    disrupted = {"spec": {"taints": taints("karpenter.sh/disrupted")}}
    web.stall_resync(lambda: cluster.patch_node("n1", disrupted))
    cluster.label("n1", {EXCLUDE: "karpenter"})
    eventually(web.registered, ["n2", "n3"])
    cloud.reset()
    assert web.settled() == ["n2", "n3"]
    cluster.wait_for_nodes("web", "n2", "n3")

    web.stall_resync(lambda: cluster.annotate("web", {"touched": "1"}))
    cluster.label("n1", {EXCLUDE: None})
    eventually(web.registered, ALL)
    cloud.reset()
    assert web.settled() == ALL
    assert RESYNC not in cluster.service("web")["metadata"]["annotations"]


def test_a_relabel_is_followed(cluster, cloud, unguarded):
    selector = {"service.beta.kubernetes.io/aws-load-balancer-target-node-labels": "pool=edge"}
    web = Balanced(cluster, cloud, annotations=selector)
    started = time.monotonic()
    cluster.label("n1", {"pool": "batch"})
    eventually(web.registered, ["n2", "n3"])  # the controller alone takes 100 s or more
    print(f"followed in {time.monotonic() - started:.1f}s")


def test_no_resync_of_ours_drops_the_last_nodes_for_the_autoscalers_taint(
    cluster, cloud, unguarded
):
    web = Balanced(cluster, cloud, local=True)
    before = cluster.service("web")["metadata"]["resourceVersion"]
    for name in ("n1", "n2"):
        cluster.patch_node(name, {"spec": {"taints": taints(AUTOSCALER)}})
    assert web.settled() == ALL
    assert cluster.service("web")["metadata"]["resourceVersion"] == before

    cluster.patch_node("n2", {"spec": {"taints": None}})
    cluster.wait_for_nodes("web", "n2")
    assert web.settled() == ["n2", "n3"]


def test_a_label_sticks_though_the_leader_dies_before_it(cluster, cloud, unguarded):
    web = Balanced(cluster, cloud)
    web.stall_resync(lambda: cluster.cordon("n1"))
    cluster.stop_servers()
    cluster.label("n1", {EXCLUDE: "true"})
    eventually(web.registered, ["n2", "n3"])
    cloud.reset()
    eventually(web.registered, ALL)  # the last leader's write has put it back
    cluster.serve(*defaults())
    assert web.settled() == ["n2", "n3"]


# With the guard on


def by_kubectl(web):
    web.cluster.kubectl("drain", "n1", "--force", "--timeout=60s")


def by_karpenter(web):
    web.cluster.patch_node("n1", {"spec": {"taints": taints("karpenter.sh/disrupted")}})
    web.cluster.label("n1", {EXCLUDE: "karpenter"})
    evict_in_the_end(web.cluster, web.name, "n1")


def by_kubectl_after_a_pause(web):
    """The cordon's resync is under way when the label arrives."""
    web.cloud.calls.clear()
    web.cluster.cordon("n1")
    eventually(lambda: STARTS_RESYNC in web.cloud.calls)
    by_kubectl(web)


def by_karpenter_after_a_pause(web):
    web.cloud.calls.clear()
    web.cluster.patch_node("n1", {"spec": {"taints": taints("karpenter.sh/disrupted")}})
    eventually(lambda: STARTS_RESYNC in web.cloud.calls)
    by_karpenter(web)


def is_out_before_its_pod_goes(web, drain):
    """And whether it stays out."""
    with ThreadPoolExecutor(1) as pool:
        draining, last_seen = pool.submit(drain, web), time.monotonic()
        while not draining.done():
            if (now := time.monotonic()) and web.pod_exists():
                last_seen = now
            time.sleep(0.05)
        draining.result()
    assert not web.pod_exists()
    web.cloud.wait_idle()
    name = balancer_name(web.stored)
    changes = [(when, nodes) for when, each, nodes in web.cloud.history if each == name]
    return bool(changes) and changes[-1][0] < last_seen and changes[-1][1] == ["n2", "n3"]


_SHORT = [(by_kubectl, 0), (by_karpenter_after_a_pause, 0.3)]
_LONG = [(by_kubectl, 0.3), (by_kubectl_after_a_pause, 0.3), (by_karpenter, 0.3)]


@pytest.mark.timeout(300 + 30 * DRAINS)
@pytest.mark.parametrize(("drain", "slowest_call"), _SHORT + _LONG * (DRAINS > 1))
def test_a_drain_has_the_node_deregistered_before_its_pod_goes(
    cluster, cloud, guarded, drain, slowest_call
):
    outcomes = []
    for number in range(DRAINS):
        # A new Service each time, so that no earlier write paces the hash out of the race.
        web = Balanced(cluster, cloud, f"web{number}")
        web.wait_until_settled()
        cloud.be_uneven(slowest_call, seed=number)
        outcomes.append(is_out_before_its_pod_goes(web, drain))
        cloud.reset()
        cluster.discard(PODS.path("shop") + "?gracePeriodSeconds=0")
        cluster.reset()
    print(f"{drain.__name__}, calls of up to {slowest_call}s: {sum(outcomes)} of {DRAINS}")
    assert all(outcomes)


def test_evictions_are_held_while_the_controller_reports_a_failure(cluster, cloud, guarded):
    web = Balanced(cluster, cloud)
    web.wait_until_settled()
    cloud.refuse = lambda action: "Rate\nexceeded"
    cluster.cordon("n1")
    refusal = eventually(lambda: "last reported" in (answer := str(web.evict())) and answer)
    assert 'the load balancer of Service shop/web, whose controller last reported "Error' in refusal
    assert re.search(r"AccessDenied: Rate\\+nexceeded", refusal)
    assert (web.registered(), web.pod_exists()) == (ALL, True)
    eventually(lambda: "AccessDenied" in cluster.node("n1")["metadata"]["annotations"][RECORD])

    cloud.reset()
    cluster.annotate("web", {"touched": "1"})  # sooner than the controller's own retry
    assert evict_in_the_end(cluster, "web", "n1") == []
    assert web.registered() == ["n2", "n3"]


def test_evictions_are_held_while_metallb_names_the_node(cluster, cloud):
    """Under the shipped RBAC, with one of its two kinds of status not installed."""
    kind = METALLB_STATUSES[0]
    definition = cluster.api.call("POST", CRDS.path(), stand_in_crd(kind)).body["metadata"]["name"]
    try:
        with installed(cluster, "metallb.io"):
            eventually(lambda: cluster.find(kind.path()))
            cluster.api.call("POST", kind.path("other"), metallb_status(kind, "n1"))
            cluster.create(pool("blue"), l2("all"))
            server = cluster.serve("--guard-drains", "--traffic-delay=1s")
            given(cluster, balancer(provider="metallb"), *hosted("web", "n1", "n2"))
            cluster.cordon("n1")
            awaited = "MetalLB to stop announcing Service shop/web"
            eventually(lambda: awaited in str(evict(cluster, "web", "n1")))
            cluster.discard(kind.path("other"))
            assert evict_in_the_end(cluster, "web", "n1") == []
            assert not server.logs("cannot read what load balancers report; going by the delay")
    finally:
        cluster.discard(CRDS.path(name=definition))
