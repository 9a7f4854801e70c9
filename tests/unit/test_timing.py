"""Queues, limits and the readiness grace, on a clock that jumps instead of waiting."""

import asyncio

import pytest

from tests.support.contexts import on_virtual_time
from tests.support.objects import model, node, snapshot_of
from webhook._kube.timing import Backoff, RateLimit
from webhook._kube.watch import _lines
from webhook._model.objects import Key
from webhook._runtime.worker_pool import WorkQueue
from webhook._server.replica import ReadinessGrace


def now():
    return asyncio.get_running_loop().time()


async def drain(queue):
    taken = []
    while len(queue):
        taken.append(await queue.take())
        queue.done(taken[-1])
    return taken


@on_virtual_time
async def test_the_queue_coalesces_and_serves_its_lanes_in_turn():
    queue = WorkQueue()
    queue.add("abcdab")
    queue.add("xyd", express=True)
    queue.add("x")
    assert "".join(await drain(queue)) == "xaybdc"


@on_virtual_time
async def test_a_key_in_hand_comes_back_once_it_is_done():
    queue = WorkQueue()
    queue.add("a")
    assert await queue.take() == "a"
    queue.add("aab")
    assert await queue.take() == "b"
    queue.done("b")
    queue.done("a")
    assert await drain(queue) == ["a"]


@on_virtual_time
async def test_a_delayed_key_comes_on_time_or_sooner_if_it_is_added():
    queue = WorkQueue()
    queue.add_after("a", 10)
    queue.add_after("b", 99)
    queue.add("b")
    assert (await drain(queue), now()) == (["b", "a"], 10)


@on_virtual_time
async def test_the_rate_limit_allows_a_burst_and_then_its_rate():
    limit = RateLimit(10)

    async def spare():
        await limit.take_spare()
        return now()

    await asyncio.gather(*(limit.take() for _ in range(10)))
    assert now() == 0
    waiting = asyncio.create_task(spare())
    await asyncio.gather(*(limit.take() for _ in range(20)))
    assert now() == pytest.approx(2)
    assert await waiting == pytest.approx(3, abs=0.01)


def test_backoff_doubles_to_its_cap_with_jitter():
    backoff = Backoff(1, 8)
    delays = [backoff.delay() for _ in range(6)]
    assert all(
        top / 2 <= delay <= top for delay, top in zip(delays, [1, 2, 4, 8, 8, 8], strict=True)
    )
    assert len(set(delays)) == 6
    backoff.reset()
    assert backoff.delay() <= 1


@on_virtual_time
async def test_the_grace_runs_from_the_first_bad_report_and_holds_back_nothing_else():
    snapshot = snapshot_of()
    grace = ReadinessGrace(snapshot, 15)
    grace.put(model(node("n1")))
    grace.put(model(node("n1", ready="False")))
    await asyncio.sleep(14)
    grace.put(model(node("n1", cordoned=True, network_unavailable="True")))
    held = snapshot.nodes["n1"]
    assert (snapshot.node_reasons(held), held.network_unavailable) == (("Cordoned",), True)
    await asyncio.sleep(2)
    assert snapshot.node_reasons(held) == ("Cordoned", "NetworkUnavailable")


@on_virtual_time
async def test_recovery_or_deletion_ends_the_grace():
    snapshot = snapshot_of()
    grace = ReadinessGrace(snapshot, 15)
    for name in ("n1", "n2"):
        grace.put(model(node(name)))
        grace.put(model(node(name, ready="False")))
    grace.put(model(node("n1")))
    grace.delete(Key("", "n2"))
    await asyncio.sleep(60)
    assert {name: snapshot.node_reasons(each) for name, each in snapshot.nodes.items()} == {
        "n1": ()
    }


@on_virtual_time
async def test_a_node_never_seen_healthy_gets_no_grace():
    snapshot = snapshot_of()
    grace = ReadinessGrace(snapshot, 15)
    reborn = node("n3", ready="False")
    reborn["metadata"]["uid"] = "another"
    for each in (
        node("n1", ready="False"),
        node("n2", tainted=["karpenter.sh/unregistered"]),
        node("n2", ready="False"),
        node("n3"),
        reborn,
    ):
        grace.put(model(each))
    assert list(map(snapshot.node_reasons, snapshot.nodes.values())) == [("NotReady",)] * 3


async def test_watch_events_are_whole_however_they_are_cut():
    async def chunks():
        for chunk in (b"a", b"b\nc\n\nd", b"", b"e\n", b"cut off"):
            yield chunk

    assert [line async for line in _lines(chunks())] == [b"ab", b"c", b"de"]
