"""The API server, or the way to it, goes wrong. Every hash must end up right all the same."""

import json
import re

import pytest

from tests.support.cluster import stamp_of
from tests.support.objects import hash_of, node, service
from tests.support.waiting import eventually
from webhook._kube import listing
from webhook._kube.client import connect
from webhook._model.resources import NODES

SERVICES = 60


def populate(cluster):
    cluster.create(node("n1"), node("n2"), node("n3"))
    cluster.create_many(service(f"web-{number}") for number in range(SERVICES))
    cluster.settle()


def is_watch(request):
    return "watch" in request.query


def requests_in_four_seconds(proxy, since):
    """From the one numbered `since`. The span is fixed, because back-off starts fast and slows."""
    [(*_, start)] = eventually(lambda: proxy.requests[since : since + 1])
    eventually(lambda: proxy.requests[-1][-1] > start + 4)
    return sum(when <= start + 4 for *_, when in proxy.requests[since:])


def test_an_api_server_restart_and_the_list_that_follows(cluster, proxy):
    server = cluster.serve(through=proxy)
    populate(cluster)

    # Unseen: a restarted API server no longer has the history to tell a watch of this.
    proxy.refuse = lambda request: 503 if is_watch(request) else None
    proxy.drop_watches()
    eventually(lambda: server.metric("watch_restarts_total", resource="nodes"))
    cluster.discard(NODES.path(name="n1"))
    cluster.cordon("n2")
    since = len(proxy.requests)
    cluster.plane.api_server.kill()
    cluster.plane.start_api_server()
    assert requests_in_four_seconds(proxy, since) < 40
    proxy.refuse = lambda request: None

    eventually(cluster.hashes, {hash_of("n3")}, timeout=60)
    assert server.metric("watch_restarts_total", resource="nodes", reason="expired") == 1
    assert server.running
    cluster.cordon("n2", on=False)
    eventually(cluster.hashes, {hash_of("n2", "n3")}, timeout=60)


def test_a_watch_from_a_version_that_is_too_old_lists_again(cluster, proxy):
    def age_the_first_list(data):
        if data.startswith(b'{"kind":"NodeList"') and proxy.count("GET", "/nodes") == 1:
            return re.sub(rb'"resourceVersion":"\d+"', b'"resourceVersion":"1"', data, count=1)
        return data

    proxy.rewrite = age_the_first_list
    server = cluster.serve(through=proxy)
    cluster.create(node("n1"), service("web"))
    cluster.wait_for_nodes("web", "n1")
    [interrupted] = server.logs("watch interrupted")
    assert "answered 410" in interrupted["error"]


def test_a_connection_that_dies_without_a_word(cluster, proxy):
    server = cluster.serve("--watch-timeout=2s", through=proxy)
    populate(cluster)
    lists = [each for each in proxy.requests if "limit" in each[2]]
    proxy.silence_watch("nodes")
    cluster.cordon("n1")
    eventually(cluster.hashes, {hash_of("n2", "n3")})
    eventually(lambda: server.metric("watch_restarts_total", resource="nodes", reason="error"))
    assert [each for each in proxy.requests if "limit" in each[2]] == lists  # it only resumed


def test_a_404_from_something_in_between_does_not_empty_a_cache(cluster, proxy):
    server = cluster.serve(through=proxy)
    populate(cluster)
    before = cluster.versions()
    proxy.refuse = lambda request: 404 if request.path == NODES.path() else None
    proxy.drop_watches()
    eventually(lambda: server.metric("watch_restarts_total", resource="nodes") > 2)
    assert (cluster.versions(), server.is_ready()) == (before, True)

    proxy.refuse = lambda request: None
    cluster.cordon("n1")
    eventually(cluster.hashes, {hash_of("n2", "n3")})


@pytest.mark.parametrize("status", [429, 500])
def test_a_spell_of_refusals_causes_no_storm(cluster, proxy, status):
    server = cluster.serve(through=proxy)
    populate(cluster)
    since = len(proxy.requests)
    proxy.refuse = lambda request: status
    cluster.cordon("n1")
    eventually(lambda: server.metric("writes_total", result="error"))
    proxy.drop_watches()
    eventually(lambda: proxy.requests[-1][-1] - proxy.requests[since][-1] > 4)
    # Were each Service to back off alone, all would have been tried six times by now.
    assert len(proxy.requests) - since < 1.5 * SERVICES

    proxy.refuse = lambda request: None
    eventually(cluster.hashes, {hash_of("n2", "n3")})
    assert server.running


def test_a_replica_that_is_cut_off_says_so_and_stands_aside(cluster, proxy):
    server = cluster.serve("--watch-timeout=1s", "--enforce", through=proxy)
    cluster.given(node("n1"), node("n2"), service("web", min_eligible_nodes="2"))
    proxy.refuse = lambda request: 500 if is_watch(request) else None
    eventually(lambda: not server.leads)
    assert server.metric("watch_staleness_seconds", resource="nodes") > 2

    [warning] = cluster.cordon("n1")
    assert "its view of the cluster is" in warning
    created = cluster.create(service("new"))
    assert "out of date" in created.warnings[0]
    assert stamp_of(created.body) == (None, None)

    proxy.refuse = lambda request: None
    cluster.wait_for_nodes("new", "n2")


def test_a_cache_that_is_not_filled_admits_and_is_not_ready(cluster, proxy):
    proxy.hang = lambda request: request.path == "/api/v1/nodes"
    cluster.stop_servers()
    cluster.create(node("n1"))
    server = cluster.start(through=proxy)
    cluster.wait_reviewed()

    eventually(lambda: "[+]cache-services ok" in server.get("/readyz")[1])
    status, checks = server.get("/readyz")
    assert (status, checks.count("[-]"), "[-]cache-nodes failed" in checks) == (503, 1, True)
    created = cluster.create(service("web"))
    assert (stamp_of(created.body), created.warnings) == ((None, None), [])
    assert server.metric("reviews_total", outcome="not_ready") == 2
    assert not server.leads

    proxy.hang = lambda request: False
    cluster.wait_for_nodes("web", "n1")
    assert server.get("/readyz") == (200, "ok\n")
    assert server.get("/readyz?verbose")[1].endswith("[+]shutdown ok\nreadyz check passed\n")


def test_one_undecodable_object_is_skipped_and_counted(cluster, proxy):
    cluster.stop_servers()
    cluster.create(node("n1"), node("n2", {"poison": "yes"}))
    proxy.rewrite = lambda data: data.replace(b'"poison":"yes"', b'"poison":[1]')
    server = cluster.serve(through=proxy)
    cluster.create(node("n3", {"poison": "yes"}), node("n4"), service("web"))
    cluster.wait_for_nodes("web", "n1", "n4")
    assert server.metric("undecodable_objects_total", resource="nodes") == 2
    assert server.metric("watch_restarts_total", resource="nodes") == 0


def test_a_service_nested_deeper_than_python_recurses(cluster):
    path = "/api/v1/namespaces/shop/services"

    def create(name):
        manifest = service(name)
        entry = {"manager": "m", "operation": "Update", "apiVersion": "v1"}
        entry |= {"fieldsType": "FieldsV1", "fieldsV1": {"f:status": "DEEP"}}
        manifest["metadata"]["managedFields"] = [entry]
        text = json.dumps(manifest).replace('"DEEP"', '{"f:a":' * 3000 + "{}" + "}" * 3000)
        stored = cluster.kubectl("create", "--raw", path, "-f-", stdin=text).stdout
        assert stored.count("f:a") >= 3000

    def stored_hashes():
        items = json.loads(cluster.nodeward("status", "-n", "shop", "-o", "json").stdout)["items"]
        return [item["storedHash"] for item in items]

    cluster.stop_servers()
    cluster.create(node("n1"))
    try:
        create("listed")
        server = cluster.serve()
        create("watched")
        eventually(stored_hashes, [hash_of("n1")] * 2)
        assert server.metric("undecodable_objects_total") == 0
    finally:  # the tests' own client could not read them
        cluster.kubectl("-n", "shop", "delete", "services", "--all", "--wait=false")


def test_a_list_comes_in_pages_and_a_watch_asks_for_bookmarks(cluster, proxy):
    cluster.stop_servers()
    names = [f"n{number}" for number in range(501)]
    cluster.create_many(map(node, names))
    cluster.create(service("web"))
    cluster.serve("--no-node-verdicts", through=proxy)
    cluster.wait_for_nodes("web", *names)
    first, second, watch = (query for _, path, query, _ in proxy.requests if path == NODES.path())
    assert first == {"limit": "500"}
    assert "continue" in second
    assert watch["allowWatchBookmarks"] == "true"


async def test_pages_are_bounded_by_bytes_even_after_small_objects(cluster, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE_SIZE", 32)
    monkeypatch.setattr(listing, "_PAGE_BYTES", 200_000)
    sizes = [0] * 32 + [60_000] * 6 + [250_000] + [0] * 70
    manifests = [service(f"web-{number:03}") for number in range(len(sizes))]
    for manifest, size in zip(manifests, sizes, strict=True):
        manifest["metadata"]["annotations"] = {"padding": "x" * size}
    cluster.stop_servers()
    cluster.create_many(manifests)

    async with connect(str(cluster.plane.kubeconfig), None) as client:
        path = "/api/v1/namespaces/shop/services"
        pages = [page.items async for page in listing.pages(client, path)]
    listed = [json.loads(bytes(item))["metadata"]["name"] for page in pages for item in page]
    assert listed == [manifest["metadata"]["name"] for manifest in manifests]
    # Only an object that is too large by itself makes a page too large.
    assert [len(page) for page in pages if sum(map(len, page)) > 200_000] == [1]
    assert (len(pages[0]), max(map(len, pages[1:]))) == (32, 32)
