"""What one Service or one namespace does must not be paid for by the others."""

import contextlib
import socket

import pytest

from tests.cluster.test_dns import install_crd, records_of
from tests.support.cluster import stamp_of
from tests.support.objects import hash_of, node, ours, service
from tests.support.waiting import eventually
from webhook._model.resources import DNS_ENDPOINTS, SERVICES, WEBHOOK_CONFIGURATIONS

DOMAIN = ".".join(["d" * 60] * 3)


@pytest.fixture
def server(cluster):
    install_crd(cluster)
    return cluster.shared(f"--dns-domain={DOMAIN}")


def hashes_in(cluster, namespace):
    return {stamp_of(each)[0] for each in cluster.items(SERVICES, namespace)}


@contextlib.contextmanager
def hanging_webhook(cluster, namespace, seconds):
    """Someone else's, on the Services of one namespace. Its port accepts, and never answers."""
    resource = WEBHOOK_CONFIGURATIONS[1]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = {
            "name": "hangs.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"},
            "rules": [
                {
                    "apiGroups": [""],
                    "apiVersions": ["v1"],
                    "operations": ["UPDATE"],
                    "resources": ["services"],
                }
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "timeoutSeconds": seconds,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        cluster.api.call("POST", resource.path(), resource.new({"name": "hangs"}, webhooks=[hook]))
        try:
            yield
        finally:
            cluster.discard(resource.path(name="hangs"))


def test_a_hanging_webhook_and_a_flood_of_edits_hold_up_nobody_else(cluster, server):
    cluster.given(node("n1"), node("n2"), service("noisy"), service("down", namespace="other"))
    for edit in range(40):  # each has 32 new problems
        cluster.annotate("noisy", ours(dns_names=",".join(f"_{edit}-{n:02}" for n in range(32))))
    cluster.annotate("down", ours(node_selector="pool=none"), "other")
    eventually(lambda: "NoEligibleNodes" in cluster.reasons("down", "other"), timeout=15)
    cluster.discard(SERVICES.path("other", "down"))

    with hanging_webhook(cluster, "other", seconds=3):
        cluster.create_many(service(f"slow-{n}", namespace="other") for n in range(48))
        cluster.create_many(service(f"web-{n}") for n in range(20))
        cluster.cordon("n1")
        eventually(cluster.hashes, {hash_of("n2")}, timeout=15)

        [(_, _, note), *_] = eventually(
            lambda: [
                (name, reason, note)
                for name in {each["object"] for each in server.logs("write failed; retrying")}
                for reason, note in cluster.events(name.removeprefix("other/"), "other")
                if reason == "WriteFailed"
            ]
        )
        assert 'failed calling webhook "hangs.example.com"' in note
        assert hashes_in(cluster, "other") == {hash_of("n1", "n2")}
    eventually(lambda: hashes_in(cluster, "other"), {hash_of("n2")})

    eventually(lambda: '"_39-31"' in cluster.events("noisy")[-1][1])
    assert len(cluster.events("noisy")) < 60
    assert server.metric("writes_total", result="folded")


def test_what_is_too_large_to_keep_is_unreadable_in_reviews_and_in_the_watch(cluster, server):
    cluster.given(node("n1"), node("n2"))
    labelled = service("labelled")
    labelled["metadata"]["labels"] = {f"label-{n}": "" for n in range(2000)}
    cluster.given(labelled, service("web"))
    actions = {f"alb.ingress.kubernetes.io/actions.a{n}": "x" * 4000 for n in range(20)}
    problem = "the annotations that nodeward reads are over its limit of 40 KiB"
    [warning] = cluster.annotate("web", actions).warnings
    assert problem in warning
    cluster.settle()

    cluster.cordon("n1")
    cluster.wait_for_nodes("labelled", "n2")  # nothing needs its labels
    cluster.settle()
    assert cluster.stamp("web")[0] == hash_of("n1", "n2")
    assert cluster.events("web") == [("InvalidConfiguration", problem)]
    listed = cluster.nodeward("status", "-n", "shop", "-l", "label-1999").stdout
    assert ("labelled" in listed, "web" in listed) == (True, False)


def test_a_dns_endpoint_too_large_for_etcd_holds_up_nothing_else(cluster, server):
    names = ",".join(f"{n}x.{DOMAIN}" for n in range(32))
    large = service("large", dns_names=names)
    large["spec"]["ports"] = [{"name": f"p{n}", "port": n} for n in range(1, 301)]
    cluster.create(node("n1"), node("n2"), large, service("web", dns_names=f"web.{DOMAIN}"))

    def complaints():
        return [note for reason, note in cluster.events("large") if reason == "WriteFailed"]

    [note] = eventually(complaints)
    assert note.startswith("nodeward's dns write failed, and will be tried again:")
    assert "large" in note
    cluster.cordon("n1")
    eventually(cluster.hashes, {hash_of("n2")}, timeout=15)
    path = DNS_ENDPOINTS.path("shop", "web")
    eventually(lambda: records_of(cluster.find(path)), {(f"web.{DOMAIN}", "A"): ["10.0.0.2"]})
    assert len(complaints()) == 1
