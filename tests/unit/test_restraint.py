"""Back-off, fairness, fights and Events, on a clock that jumps instead of waiting."""

import asyncio
import contextlib
import json
from collections import Counter

import pytest

from tests.support.contexts import context_of, on_virtual_time
from tests.support.objects import model, node, put, service, snapshot_of
from webhook._features.hash import Hash
from webhook._kube.client import Reply
from webhook._kube.errors import ApiError, UnreachableError
from webhook._model.objects import Key
from webhook._model.resources import NODES, SERVICES
from webhook._runtime import recorder
from webhook._runtime.controller import Controller
from webhook._runtime.recorder import EventReason


def now():
    return asyncio.get_running_loop().time()


class Api:
    """Takes 10 ms for a write, unless `trouble` raises or takes longer."""

    def __init__(self, trouble=None):
        self.tried, self.stored, self._trouble = [], [], trouble
        self.listed = []

    async def request(self, method, path, body=None, **_):
        if method == "GET":
            return Reply(json.dumps({"metadata": {}, "items": self.listed}).encode(), [])
        self.tried.append(path)
        if self._trouble:
            await self._trouble(path)
        await asyncio.sleep(0.01)
        self.stored.append((now(), path, body))
        return Reply(b"{}", [])

    def times(self, part):
        return [when for when, path, _ in self.stored if part in path]

    def events(self, name):
        found = [body for _, path, body in self.stored if path.endswith("/events")]
        return [(e["reason"], e["note"]) for e in found if e["regarding"]["name"] == name]


class Patcher(Controller):
    name = "patcher"
    workers = 8
    value = "a"

    def everything(self):
        return list(self.snapshot.services)

    async def reconcile(self, key):
        body = {"metadata": {"resourceVersion": str(now())}, "value": self.value}
        await self.writer.send(self.name, "PATCH", SERVICES.path(*key), body)


@contextlib.asynccontextmanager
async def running(*workers):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each.run()) for each in workers]
        yield
        for task in tasks:
            task.cancel()


def patcher_of(api, **counts):
    """With that many Services in each namespace."""
    services = [
        service(f"{namespace}-{n}", namespace=namespace)
        for namespace, count in counts.items()
        for n in range(count)
    ]
    return Patcher(context_of(snapshot_of(*services), client=api))


@pytest.mark.parametrize("namespaces", [1, 10])
@on_virtual_time
async def test_namespaces_whose_writes_hang_cost_the_others_seconds(namespaces):
    async def trouble(path):
        if "/bad" in path and "/services/" in path:
            await asyncio.sleep(15)
            raise UnreachableError("timed out")

    api = Api(trouble)
    patcher = patcher_of(api, **{f"bad{n}": 100 for n in range(namespaces)}, good=200)
    async with running(patcher, patcher.recorder):
        for attempt in range(1, 8):
            patcher.value = attempt
            patcher.wake(patcher.everything())
            await asyncio.sleep(10)
            assert len(api.times("/good/services")) == 200 * attempt
    [(reason, note)] = api.events("bad0-0")
    assert (reason, "an admission webhook that does not answer" in note) == ("WriteFailed", True)


@pytest.mark.parametrize("status", [403, 429, 500])
@on_virtual_time
async def test_refusals_back_off_by_object_and_by_namespace(status):
    async def trouble(path):
        if "/bad/services" in path or path.endswith("/good-0"):
            raise ApiError(status, "no")

    api = Api(trouble)
    patcher = patcher_of(api, bad=500, good=20)
    async with running(patcher, patcher.recorder):
        for _ in range(600):  # however often they are woken
            patcher.wake([Key("good", "good-0"), Key("bad", "bad-0")])
            await asyncio.sleep(0.1)
        patcher.wake([Key("good", "good-1")])
        await asyncio.sleep(0.1)
    assert len(api.times("/good/services")) == 20
    assert api.times("/good/services")[18] < 1
    assert api.tried.count(SERVICES.path("good", "good-0")) < 12
    assert sum("/bad/services" in path for path in api.tried) < 60
    assert len(api.events("good-0")) == (status != 429)


@on_virtual_time
async def test_trouble_in_every_namespace_pauses_every_write_but_an_urgent_one():
    async def trouble(path):
        if "/services/" in path:
            raise ApiError(503, "no")

    api = Api(trouble)
    patcher = patcher_of(api, **{f"ns{n}": 2 for n in range(300)})
    async with running(patcher):
        await asyncio.sleep(20)
        await patcher.writer.send("guard", "PATCH", "/api/v1/nodes/n1", {}, urgent=True)
    assert api.times("/nodes/") == [pytest.approx(20.01)]
    assert len(api.tried) < 120


@on_virtual_time
async def test_a_write_that_is_undone_backs_off_and_a_real_change_does_not_wait():
    api = Api()
    patcher = patcher_of(api, shop=1)
    async with running(patcher, patcher.recorder):
        for _ in range(6000):
            patcher.wake(patcher.everything())
            await asyncio.sleep(0.1)
        assert sum(when < 10 for when in api.times("/services/")) <= 9
        assert len(api.times("/services/")) < 17
        patcher.value = "b"
        patcher.wake(patcher.everything())
        await asyncio.sleep(0.1)
        assert api.stored[-1][2]["value"] == "b"
    assert [reason for reason, _ in api.events("shop-0")] == ["WriteUndone"]
    assert list(patcher.writer.fights) == [("patcher", "unknown")]


@on_virtual_time
async def test_a_value_that_flaps_or_an_object_that_is_made_again_is_no_fight():
    api = Api()
    patcher = patcher_of(api, shop=1)
    async with running(patcher):
        for number in range(40):
            if number < 20:
                patcher.value = number % 2
            else:
                again = service("shop-0")
                again["metadata"]["uid"] = str(number)
                put(patcher.snapshot, again)
            patcher.wake(patcher.everything())
            await asyncio.sleep(0.1)
    assert (len(api.stored), patcher.writer.fights) == (40, {})


class Labeller(Controller):
    name = "labeller"

    def everything(self):
        return list(self.snapshot.nodes)

    async def reconcile(self, key):
        await self.writer.send(self.name, "PATCH", NODES.path(name=key), {"a": 1}, urgent=True)


def labeller_of(api, count):
    return Labeller(context_of(snapshot_of(*(node(f"n{n}") for n in range(count))), client=api))


@pytest.mark.parametrize("hangs", [True, False])
@on_virtual_time
async def test_urgent_writes_that_hang_or_fail_delay_no_other_node(hangs):
    async def trouble(path):
        if not path.endswith("/n5"):
            await asyncio.sleep(15 * hangs)
            raise ApiError(500, "no")

    api = Api(trouble)
    labeller = labeller_of(api, 6)
    async with running(labeller):
        await asyncio.sleep(5)
        labeller.wake(["n5"])
        await asyncio.sleep(1)
    assert api.times("/n5") == pytest.approx([0.01, 5.01])


@on_virtual_time
async def test_an_urgent_write_that_is_undone_backs_off():
    api = Api()
    labeller = labeller_of(api, 1)
    async with running(labeller, labeller.recorder):
        for _ in range(600):
            labeller.wake(["n0"])
            await asyncio.sleep(0.1)
    assert len(api.times("/nodes/")) < 13
    assert [reason for reason, _ in api.events("n0")] == ["WriteUndone"]


@pytest.mark.parametrize("replica", ["this", "another"])
@on_virtual_time
async def test_a_repeat_after_another_write_of_ours_was_not_undone(replica):
    api = Api()
    if replica == "another":  # whose write shows only as a field that nodeward has come to own
        ours = {"manager": "nodeward", "fieldsV1": {"f:metadata": {}}}
        api.listed = [{"metadata": {"resourceVersion": "2", "managedFields": [ours]}}]
    labeller = labeller_of(api, 1)
    async with running(labeller):
        for _ in range(20):
            labeller.wake(["n0"])
            await asyncio.sleep(0.1)
            if replica == "this":
                await labeller.writer.send("review", "PATCH", NODES.path(name="n0"), {"b": 1})
    assert (labeller.writer.writes["labeller", "ok"], labeller.writer.fights) == (20, {})


@on_virtual_time
async def test_made_up_field_managers_cannot_flood_the_metric():
    writer = context_of(snapshot_of()).writer
    for number in range(500):
        writer.count_revert("hash", f"m{number}\n")
    assert (len(writer.fights), writer.fights["hash", "other"]) == (51, 450)
    assert writer.fights["hash", "m0\\n"] == 1


@pytest.mark.parametrize(("interval", "expected"), [("10s", [0, 10, 20, 30]), ("0s", [0] * 100)])
@on_virtual_time
async def test_first_writes_to_load_balancers_come_one_to_an_interval(interval, expected):
    api = Api()
    services = [service(f"lb-{n}", "LoadBalancer") for n in range(100)]
    snapshot = snapshot_of(node("n1"), *services, service("web"))
    context = context_of(snapshot, f"--load-balancer-interval={interval}", client=api)
    async with running(*Hash(context).controllers()):
        await asyncio.sleep(35)
    assert [round(when) for when in api.times("/lb-")] == expected
    assert api.times("/web") == [pytest.approx(0, abs=0.2)]


@on_virtual_time
async def test_events_are_folded_for_each_object_and_the_last_state_is_sent():
    api = Api()
    events = context_of(snapshot_of(), client=api).recorder
    noisy = model(service("noisy"))
    states = [EventReason.NO_ELIGIBLE_NODES, EventReason.ELIGIBLE_NODES_RESTORED]
    async with running(events):
        for number in range(400):
            events.record(noisy, states[number % 2], str(number))
            await asyncio.sleep(0.05)
        events.record(noisy, EventReason.NO_SERVING_NODES, "another topic")
        await asyncio.sleep(0.1)
        assert ("NoServingNodes", "another topic") in api.events("noisy")
        await asyncio.sleep(10)
    sent = api.events("noisy")
    assert [note for _, note in sent[:50]] == [str(number) for number in range(50)]
    assert (len(sent) < 56, sent[-1]) == (True, ("EligibleNodesRestored", "399"))


@on_virtual_time
async def test_outages_go_first_and_a_full_backlog_costs_only_who_filled_it(monkeypatch):
    monkeypatch.setattr(recorder, "_BACKLOG", 100)
    api = Api()
    context = context_of(snapshot_of(), client=api)
    events, invalid = context.recorder, EventReason.INVALID_CONFIGURATION
    for number in range(300):
        events.record(model(service(f"noisy-{number}")), invalid, "typo")
    events.record(model(service("typo", namespace="other")), invalid, "typo")
    for name in ("down-1", "down-2"):
        events.record(model(service(name)), EventReason.NO_SERVING_NODES, "down")
    async with running(events):
        await asyncio.sleep(5)
    names = [body["regarding"]["name"] for _, _, body in api.stored]
    assert names[:4] == ["down-1", "down-2", "noisy-0", "typo"]
    assert context.writer.writes == Counter({("events", "ok"): 103, ("events", "dropped"): 200})


@on_virtual_time
async def test_an_event_outlasts_an_outage_and_one_that_hangs_holds_up_no_other():
    async def trouble(path):
        if "/shop/" in path and now() < 60:
            await asyncio.sleep(15)
            raise UnreachableError("timed out")

    api = Api(trouble)
    events = context_of(snapshot_of(), client=api).recorder
    for namespace in ("shop", "other"):
        events.record(model(service("web", namespace=namespace)), EventReason.BELOW_MINIMUM, "low")
    async with running(events):
        await asyncio.sleep(90)
    assert (api.times("/other/")[0] < 2, len(api.times("/shop/"))) == (True, 1)
