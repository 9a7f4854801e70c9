"""The writes that keep an exclusion in a cloud's load balancer, on virtual time."""

import asyncio
import base64
import contextlib
import copy
import json

import jsonpatch
import pytest

from tests.support.contexts import context_of, on_virtual_time, respond, reviewer_of
from tests.support.objects import (
    EXCLUDE,
    HASH,
    delete,
    endpoint_slice,
    excluded,
    hash_of,
    node,
    put,
    service,
    snapshot_of,
)
from tests.support.reviews import review
from webhook._features.hash import Hash
from webhook._kube.client import Reply
from webhook._kube.errors import ApiError
from webhook._model.wire import ANNOTATIONS_LIMIT

RESYNC = "resync.nodeward.io/excluded-nodes"
AUTOSCALER = "ToBeDeletedByClusterAutoscaler"
OUT = {EXCLUDE: "true"}
GATED = excluded("join-gate")


def now():
    return asyncio.get_running_loop().time()


def on_aws(name, labels=None, **options):
    manifest = node(name, labels, **options)
    manifest["spec"]["providerID"] = f"aws:///zone/i-{name}"
    return manifest


class Cluster:
    """Three nodes and the Service `web`, which has the hash that an earlier release gave it."""

    def __init__(self, *others, kind="LoadBalancer", **options):
        self.stored = service("web", kind, **options)
        nodes = [on_aws(name) for name in ("n1", "n2", "n3")]
        self.snapshot = snapshot_of(*nodes, *others, endpoint_slice("web", "n1", "n2"), self.stored)
        [view] = self.snapshot.services.values()
        self.store(view.stamp.annotations())
        self.writes, self.tries, self.refusal, self.undo = [], 0, None, False

    @property
    def annotations(self):
        return self.stored["metadata"].get("annotations", {})

    def store(self, patch):
        merged = {key: value for key, value in (self.annotations | patch).items() if value}
        self.stored["metadata"] |= {"annotations": merged, "resourceVersion": str(now())}
        put(self.snapshot, self.stored)

    async def request(self, method, path, body=None, **_):
        if method == "PATCH":
            self.tries += 1
            await asyncio.sleep(0.01)
            if self.refusal:
                raise self.refusal
            self.writes.append(round(now(), 1))
            self.store({} if self.undo else body["metadata"]["annotations"])
        return Reply(b'{"metadata": {}, "items": []}', [])

    async def change(self, name, labels=None, *, then=0.0, **options):
        put(self.snapshot, on_aws(name, labels, **options))
        await asyncio.sleep(then)

    @contextlib.asynccontextmanager
    async def led(self, *flags):
        [controller] = Hash(context_of(self.snapshot, *flags, client=self)).controllers()
        task = asyncio.create_task(controller.run())
        await asyncio.sleep(0.001)
        yield
        await asyncio.sleep(60)
        task.cancel()


@on_virtual_time
async def test_a_label_that_changes_no_hash_is_written_at_once_and_so_is_its_removal():
    cluster = Cluster()
    async with cluster.led():
        await cluster.change("n1", cordoned=True, then=1)
        assert (cluster.annotations[HASH], cluster.writes) == (hash_of("n2", "n3"), [0.5])
        await cluster.change("n1", OUT, cordoned=True, then=1)
        assert cluster.annotations[RESYNC].endswith(",time=2030-03-17T17:46:41.501000Z")
        await cluster.change("n1", cordoned=True, then=1)
        assert RESYNC not in cluster.annotations
        await cluster.change("n1")
    assert cluster.writes == [0.5, 1.5, 2.5, 12.5]  # only the uncordon is paced


@on_virtual_time
async def test_a_cordon_and_a_label_straight_after_cost_one_resync():
    cluster = Cluster()
    async with cluster.led():
        await cluster.change("n1", cordoned=True, then=0.2)
        await cluster.change("n1", OUT, cordoned=True)
    assert cluster.writes == [0.7]


@on_virtual_time
async def test_changes_that_keep_coming_put_off_a_write_for_two_seconds_at_most():
    cluster = Cluster()
    async with cluster.led():
        for number in range(4, 30):
            await cluster.change(f"n{number}", then=0)
            await cluster.change(f"n{number}", OUT, then=0.3)
    assert cluster.writes[0] == 2.0
    assert cluster.writes[-1] >= 7.5


@pytest.mark.parametrize(("lasting", "passing"), [({}, OUT), (OUT, {}), (OUT, {EXCLUDE: "false"})])
@on_virtual_time
async def test_a_label_that_changes_and_changes_back_is_owed_a_resync(lasting, passing):
    cluster = Cluster(on_aws("n1", lasting, cordoned=True))
    async with cluster.led():
        await asyncio.sleep(1)
        before = dict(cluster.annotations)
        await cluster.change("n1", passing, cordoned=True, then=0.1)
        await cluster.change("n1", lasting, cordoned=True, then=0.6)
        assert cluster.annotations != before
    assert [when for when in cluster.writes if when > 1] == [1.6]


@on_virtual_time
async def test_a_new_leader_makes_the_write_that_the_last_one_owed_and_no_other():
    cluster = Cluster(on_aws("n1", OUT, cordoned=True))
    for _ in range(2):
        async with cluster.led():
            pass
    assert cluster.writes == [0.0]


@pytest.mark.parametrize(("cordoned", "expected"), [(False, [0, 10, 20]), (True, [0, 0, 0])])
@on_virtual_time
async def test_an_upgrade_spreads_out_its_writes_unless_a_drain_is_under_way(cordoned, expected):
    cluster = Cluster(on_aws("n3", OUT, cordoned=cordoned))
    for name in ("second", "third"):
        other = copy.deepcopy(cluster.stored)
        other["metadata"]["name"] = name
        put(cluster.snapshot, other)
    cluster.store = lambda patch: None
    async with cluster.led():
        pass
    assert cluster.writes == expected


@on_virtual_time
async def test_nodes_that_join_behind_the_gate_or_go_when_excluded_are_paced():
    cluster = Cluster(on_aws("n3", OUT, cordoned=True), hash_scope="members")
    async with cluster.led():
        await asyncio.sleep(1)
        delete(cluster.snapshot, "Node", "n3")
        await asyncio.sleep(20)
        await cluster.change("n4", GATED, then=1)
        await cluster.change("n5", GATED, then=1)
        await cluster.change("n4", then=1)
        await cluster.change("n5")
    assert cluster.writes == [0, 10, 23, 33]


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "NodePort"},
        {"provider": "aws"},
        {"annotations": {"service.beta.kubernetes.io/aws-load-balancer-target-node-labels": "a"}},
        {"annotations": {"big": "x" * (ANNOTATIONS_LIMIT - 100)}},
    ],
    ids=["no load balancer", "no service controller", "not selected", "no room"],
)
@on_virtual_time
async def test_other_services_get_no_such_write(options):
    cluster = Cluster(on_aws("n1", cordoned=True), **options)
    async with cluster.led():
        await cluster.change("n1", OUT, cordoned=True)
    assert (cluster.writes, HASH in cluster.annotations) == ([], True)


@pytest.mark.parametrize("trouble", ["refusal", "undo"])
@on_virtual_time
async def test_a_write_that_fails_or_is_undone_backs_off_though_its_time_moves_on(trouble):
    cluster = Cluster(on_aws("n1", cordoned=True))
    setattr(cluster, trouble, ApiError(403, "no"))
    async with cluster.led("--load-balancer-interval=1s"):
        await cluster.change("n1", OUT, cordoned=True, then=100)
        assert 3 < cluster.tries < 20
        setattr(cluster, trouble, None)
        await asyncio.sleep(300)
    assert RESYNC in cluster.annotations


@pytest.mark.parametrize(("local", "last"), [(True, ["n1", "n2"]), (False, ["n1", "n2", "n3"])])
@on_virtual_time
async def test_no_write_is_made_while_its_resync_would_drop_the_last_nodes(local, last):
    cluster = Cluster(on_aws("n4", OUT, cordoned=True), local=local)
    async with cluster.led():
        await asyncio.sleep(20)
        cluster.writes.clear()
        for name in last:
            await cluster.change(name, tainted=[AUTOSCALER], then=0.1)
        await cluster.change("n4", {EXCLUDE: "false"}, cordoned=True, ready="False", then=100)
        assert cluster.writes == []
        await cluster.change("n2", then=1)
        assert cluster.annotations[HASH] == hash_of("n2")


@on_virtual_time
async def test_a_new_endpoint_ends_that_wait():
    cluster = Cluster(local=True)
    async with cluster.led():
        for name in ("n1", "n2"):
            await cluster.change(name, tainted=[AUTOSCALER])
        await asyncio.sleep(100)
        put(cluster.snapshot, endpoint_slice("web", "n1", "n2", "n3"))
    assert (cluster.writes, cluster.annotations[HASH]) == ([100], hash_of("n3"))


@on_virtual_time
async def test_the_webhook_gives_it_to_a_new_service_and_keeps_it_as_stored():
    cluster = Cluster(on_aws("n3", OUT))
    reviewer = reviewer_of(context_of(cluster.snapshot))

    async def patched(old, new):
        answer = await respond(reviewer, review("UPDATE" if old else "CREATE", new, old), "mutate")
        return jsonpatch.apply_patch(new, json.loads(base64.b64decode(answer["patch"])))

    created = await patched(None, service("new", "LoadBalancer"))
    value = created["metadata"]["annotations"][RESYNC]
    for sent in ({}, {RESYNC: "forged"}):
        replaced = await patched(created, service("new", "LoadBalancer", annotations=sent))
        assert replaced["metadata"]["annotations"][RESYNC] == value
    assert "warnings" not in await respond(reviewer, review("CREATE", created))
