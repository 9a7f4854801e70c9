"""The Lease and the budget on virtual time. `tests/cluster` has them on a real API server."""

import asyncio
import itertools
import json
from unittest import mock

import pytest

from tests.support.contexts import LoopClock, context_of, on_virtual_time, respond, reviewer_of
from tests.support.objects import node, service, snapshot_of
from tests.support.reviews import review
from webhook._kube.client import Reply
from webhook._kube.errors import ConflictError, UnreachableError
from webhook._kube.lease import Elector


class OneObject:
    """Keeps a single object under compare-and-swap, as the API server would."""

    def __init__(self):
        self.stored, self._versions = None, itertools.count(1)

    async def find(self, path, **_):
        await asyncio.sleep(0.01)
        return self.stored

    async def request(self, method, path, body=None, **_):
        await asyncio.sleep(0.01)
        if "/nodes/" in path:
            return Reply(json.dumps(node(path.rpartition("/")[2])).encode(), [])
        if body["metadata"].get("resourceVersion") != (
            self.stored and self.stored["metadata"]["resourceVersion"]
        ):
            raise ConflictError(409, path)
        version = {"resourceVersion": str(next(self._versions))}
        self.stored = body | {"metadata": body["metadata"] | version}
        return Reply(b"{}", [])


class Link:
    def __init__(self, store):
        self.store, self.up = store, True

    def __getattr__(self, name):
        if not self.up:
            raise UnreachableError("cut off")
        return getattr(self.store, name)


@on_virtual_time
async def test_a_leader_that_is_cut_off_stops_well_before_the_next_starts():
    store, clock, spells = OneObject(), LoopClock(), []

    async def lead():
        spells.append(spell := [clock.monotonic()])
        try:
            await asyncio.Future()
        finally:
            spell.append(clock.monotonic())

    links, campaigns = [Link(store), Link(store)], []
    for link in links:
        elector = Elector(link, clock, "here", "nodeward", mock.Mock(annotation=lambda _: {}))
        campaigns.append(asyncio.create_task(elector.run(lead, fit=lambda: True)))
        await asyncio.sleep(100)
    assert len(spells) == 1

    links[0].up = False
    await asyncio.sleep(100)
    [(_, stopped), (started,)] = spells
    assert 208 <= stopped <= 212 < started <= 217


async def cordon(reviewer, name):
    return await respond(reviewer, review("UPDATE", node(name, cordoned=True), node(name)))


@on_virtual_time
async def test_a_reservation_counts_in_another_replica_for_ten_seconds():
    store, cluster = OneObject(), [node("n1"), node("n2"), service("web", min_eligible_nodes="1")]
    one, other = (
        reviewer_of(context_of(snapshot_of(*cluster), "--enforce", client=store)) for _ in range(2)
    )
    assert (await cordon(one, "n1"))["allowed"]
    await asyncio.sleep(9.5)
    assert "1 pending reservation (n1)" in (await cordon(other, "n2"))["status"]["message"]
    await asyncio.sleep(0.5)
    assert (await cordon(other, "n2"))["allowed"]


@pytest.mark.parametrize("selectors", [1, 100])
@on_virtual_time
async def test_a_burst_of_cordons_gets_exactly_the_budget_whatever_the_selectors(selectors):
    names = [f"n{number}" for number in range(60)]
    services = [
        service(f"s{n}", node_selector=f"tenant!=t{n}", min_eligible_nodes="40")
        for n in range(selectors)
    ]
    snapshot = snapshot_of(*map(node, names), *services)
    reviewer = reviewer_of(context_of(snapshot, "--enforce", client=OneObject()))
    answers = await asyncio.gather(*(cordon(reviewer, name) for name in names[:40]))
    assert sum(answer["allowed"] for answer in answers) == 20
