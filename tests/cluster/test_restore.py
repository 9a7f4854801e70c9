"""etcd is restored from a backup, with no revision bump, under running replicas."""

import shutil
import signal

import pytest

from tests.support.api import control_plane
from tests.support.cluster import Cluster
from tests.support.objects import node, service
from tests.support.proxies import ApiProxy
from tests.support.waiting import eventually
from webhook._kube.client import connect
from webhook._kube.listing import History, HistoryError
from webhook._model.resources import NAMESPACES, NODES
from webhook._sandbox.programs import control_plane_programs


def back_up(plane, folder):
    plane.etcd.child.send_signal(signal.SIGSTOP)
    shutil.copytree(plane.folder / "etcd", folder, ignore=shutil.ignore_patterns("*.tmp"))
    plane.etcd.child.send_signal(signal.SIGCONT)


def restore(plane, folder):
    plane.api_server.kill()
    plane.etcd.kill()
    shutil.rmtree(plane.folder / "etcd")
    folder.rename(plane.folder / "etcd")
    plane.start_etcd()
    plane.start_api_server()


def advance(cluster, to):
    """Raise etcd's revision with writes that nodeward does not watch."""
    path, version = NAMESPACES.path(name="other"), 0
    while version < to:
        patched = cluster.api.call("PATCH", path, {"metadata": {"labels": {"at": str(version)}}})
        version = int(patched.body["metadata"]["resourceVersion"])


def revision(cluster):
    return int(cluster.api.get(NODES.path())["metadata"]["resourceVersion"])


def test_caches_and_hashes_are_right_after_a_restore():
    with control_plane(control_plane_programs("1.34")) as plane, ApiProxy(plane) as proxy:
        cluster = Cluster(plane)
        leader = cluster.serve("--watch-timeout=2s", through=proxy)
        follower = cluster.launch("--watch-timeout=2s").wait_ready()
        cluster.create(node("n1"), node("n2"), node("n3"), service("web"))
        cluster.wait_for_nodes("web", "n1", "n2", "n3")
        back_up(plane, plane.folder / "backup")

        advance(cluster, revision(cluster) + 150)
        cluster.discard(NODES.path(name="n1"))
        cluster.create(node("n4"), service("lost"))
        cluster.wait_for_nodes("web", "n2", "n3", "n4")
        cluster.settle()
        reached = revision(cluster)

        # The follower sleeps through the outage, and wakes while the revision is still behind.
        follower.signal(signal.SIGSTOP)
        proxy.refuse = lambda request: 403  # as an API server does until it has read its roles
        restore(plane, plane.folder / "backup")
        assert set(cluster.versions(NODES)) == {"n1", "n2", "n3"}
        cluster.cordon("n2")
        follower.signal(signal.SIGCONT)
        eventually(lambda: follower.cached("nodes"), cluster.versions(NODES))
        assert revision(cluster) < reached

        # The leader sees the outage, and gets through only once the revision has caught up.
        advance(cluster, reached + 50)
        proxy.refuse = lambda request: None
        cluster.wait_for_nodes("web", "n1", "n3", timeout=60)
        cluster.settle(leader, follower)


async def test_only_a_version_from_the_future_needs_a_list(cluster):
    now = revision(cluster)
    async with connect(str(cluster.plane.kubeconfig), None) as client:
        history = History(client)
        for _ in range(2):  # the first watch follows a list, and the second resumes it
            await history.opened(NODES.path(), str(now))
            history.ended()
        with pytest.raises(HistoryError, match=f"went back from {now + 10_000} to "):
            await history.opened(NODES.path(), str(now + 10_000))
