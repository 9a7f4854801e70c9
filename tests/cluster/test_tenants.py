"""What one Service or one namespace does must not be paid for by the others."""

import contextlib
import socket

from tests.cluster.test_dns import install_crd
from tests.support.cluster import stamp_of
from tests.support.objects import hash_of, node, ours, service
from tests.support.waiting import eventually
from webhook._model.resources import DNS_ENDPOINTS, SERVICES, WEBHOOK_CONFIGURATIONS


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


def test_a_hanging_webhook_holds_up_only_its_own_namespace(cluster):
    server = cluster.shared()
    cluster.create(node("n1"), node("n2"))
    with hanging_webhook(cluster, "other", seconds=3):
        cluster.create_many(service(f"slow-{n}", namespace="other") for n in range(60))
        cluster.create_many(service(f"web-{n}") for n in range(30))
        cluster.settle()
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


def test_a_service_that_is_edited_without_end_gets_few_events_and_the_last(cluster):
    server = cluster.shared()
    cluster.given(node("n1", {"pool": "a"}), service("noisy"), service("web", namespace="other"))
    folded = server.metric("writes_total", result="folded")
    for number in range(8):  # each edit has eight new problems
        stale = {f"nodeward.io/typo-{number - 1}-{n}": None for n in range(8)}
        cluster.annotate("noisy", stale | {f"nodeward.io/typo-{number}-{n}": "" for n in range(8)})
        eventually(lambda: server.metric("queue_depth", controller="transitions") == 0)
    cluster.annotate("web", ours(node_selector="pool=b"), "other")
    eventually(lambda: "NoEligibleNodes" in cluster.reasons("web", "other"))
    eventually(lambda: "typo-7-7" in cluster.events("noisy")[-1][1])
    assert len(cluster.events("noisy")) < 60
    assert server.metric("writes_total", result="folded") > folded


def test_what_is_too_large_to_keep_is_unreadable_in_reviews_and_in_the_watch(cluster):
    cluster.shared()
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


def test_a_dns_endpoint_too_large_for_etcd_holds_up_nothing_else(cluster):
    domain = ".".join(["d" * 60] * 3)
    names = ",".join(f"{n}x.{domain}" for n in range(32))
    large = service("large", dns_names=names)
    large["spec"]["ports"] = [{"name": f"p{n}", "port": n} for n in range(1, 301)]
    install_crd(cluster)
    server = cluster.serve(f"--dns-domain={domain}")
    cluster.create(node("n1"), node("n2"), large, service("web", dns_names=f"web.{domain}"))

    def complaints():
        return [note for reason, note in cluster.events("large") if reason == "WriteFailed"]

    [note] = eventually(complaints)
    assert note.startswith("nodeward's dns write failed, and will be tried again:")
    assert "large" in note
    cluster.cordon("n1")
    eventually(cluster.hashes, {hash_of("n2")}, timeout=15)
    path = DNS_ENDPOINTS.path("shop", "web")
    eventually(lambda: cluster.find(path)["spec"]["endpoints"][0]["targets"], ["10.0.0.2"])
    assert server.metric("writes_total", controller="hash", result="error") == 0
    assert len(complaints()) == 1
