"""What DNS makes a change cost, counted in calls so that the machine's speed plays no part."""

import asyncio
import contextlib
import json
import random
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from tests.support.contexts import context_of, on_virtual_time
from tests.support.objects import delete, model, node, put, service, snapshot_of
from webhook._features.dns.feature import Dns
from webhook._features.events import Events
from webhook._kube.client import Reply
from webhook._model.resources import DNS_ENDPOINTS
from webhook._rules import dns_records, policy
from webhook._rules.dns_names import DnsSettings
from webhook._runtime.controller import Controller

THEIRS = "external-dns.alpha.kubernetes.io/hostname"


def names(prefix, count=32):
    return [f"{prefix}-{number}.example.com" for number in range(count)]


def counting(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


class Store:
    """Stands in for the API server: each DNSEndpoint that is written comes back by the watch."""

    def __init__(self):
        self.objects = {}

    def watch(self, resource, codec, on_put, on_delete):
        self.put = lambda body: on_put(codec.read(json.dumps(body).encode()))
        filled = asyncio.Event()
        filled.set()
        return SimpleNamespace(resource=resource, filled=filled, run=None)

    async def request(self, method, path, body, **_):
        if DNS_ENDPOINTS.plural in path and method != "DELETE":
            name = body["metadata"].get("name") or path.rpartition("/")[2]
            body["metadata"] |= {"name": name, "namespace": "shop"}
            self.objects[name] = json.loads(json.dumps(body))
            self.put(body)
        return Reply(b"{}", [])

    def records(self, name):
        endpoints = self.objects[name]["spec"]["endpoints"]
        return {e["dnsName"]: e["targets"] for e in endpoints if e["recordType"] == "A"}


@contextlib.asynccontextmanager
async def running(snapshot, *flags):
    """The controllers that read DNS annotations. They are idle when the block starts."""
    store = Store()
    context = context_of(snapshot, "--dns-domain=example.com", *flags, client=store)
    context = replace(context, watch=store.watch)
    workers = [each for feature in (Dns, Events) for each in feature(context).controllers()]
    tasks = [asyncio.create_task(each.run()) for each in workers if isinstance(each, Controller)]
    await settled()
    yield store
    for task in tasks:
        task.cancel()
    assert not context.errors.total()


async def settled():
    await asyncio.sleep(30)  # virtual time moves only once nothing else can run


@on_virtual_time
async def test_a_cordon_parses_no_annotation():
    theirs = ",".join([*names("other", 10_000), " S0-31.Example.com. "])
    services = [
        service(f"s{n}", annotations={THEIRS: theirs}, dns_names=",".join(names(f"s{n}")))
        for n in range(20)
    ]
    with counting(policy, "listed_in") as searched, counting(policy, "split_names") as split:
        snapshot = snapshot_of(node("n1"), node("n2"), *services)
        async with running(snapshot) as store:
            put(snapshot, node("n1", cordoned=True))
            await settled()
    assert store.records("s19") == {name: ["10.0.0.2"] for name in names("s19")}
    assert [call.args[0] for call in searched.call_args_list].count(theirs) == 20
    assert split.call_count == 20
    assert snapshot.plan(model(services[0])).dns.conflicts == (("s0-31.example.com", THEIRS),)


@on_virtual_time
async def test_node_changes_rank_few_addresses_and_give_what_ranking_all_would():
    def changed(number):
        manifest = node(f"n{number}", cordoned=chance.random() < 0.3)
        addresses = [f"10.0.{chance.randrange(2)}.{chance.randrange(250)}" for _ in range(2)]
        manifest["status"]["addresses"] = [{"type": "InternalIP", "address": a} for a in addresses]
        return manifest

    chance, web = random.Random(1), service("web", dns_names="web.example.com")
    nodes = [changed(number) for number in range(200)]
    snapshot, limit, ranked = snapshot_of(*nodes, web), 10, 0
    async with running(snapshot, f"--dns-max-targets={limit}") as store:
        for _ in range(300):
            with counting(dns_records, "_choose") as choose:
                for number in chance.sample(range(200), 2):
                    if (fate := chance.random()) < 0.2:
                        delete(snapshot, "Node", f"n{number}")
                    elif fate < 0.5:
                        nodes[number] = changed(number)
                        put(snapshot, nodes[number])
                    else:
                        nodes[number]["spec"]["unschedulable"] = fate < 0.65
                        put(snapshot, nodes[number])
                await settled()
            ranked += sum(len(call.args[0]) for call in choose.call_args_list)
            eligible = [snapshot.nodes[name] for name in snapshot.sets(model(web).key).eligible]
            expected = dns_records.node_port_targets(model(web), False, [eligible], limit)
            assert tuple(store.records("web")["web.example.com"]) == expected["A"]
    assert ranked < 300 * len(eligible) / 2


@on_virtual_time
async def test_the_echo_of_a_write_ranks_nothing():
    snapshot = snapshot_of(node("n1"), node("n2"), service("web", dns_names="web.example.com"))
    with counting(dns_records, "node_port_targets") as ranked:
        async with running(snapshot) as store:
            assert store.records("web") == {"web.example.com": ["10.0.0.1", "10.0.0.2"]}
    assert ranked.call_count == 1


@on_virtual_time
async def test_rivals_for_the_same_names_do_not_multiply_the_checks_of_each_name():
    rivals = [service(f"s{n:02}", dns_names=",".join(names("shared"))) for n in range(20)]
    snapshot = snapshot_of(node("n1"), *rivals)
    with counting(DnsSettings, "refusal") as checked:
        async with running(snapshot) as store:
            delete(snapshot, "Service", "s00")
            await settled()
    assert set(store.records("s01")) == set(names("shared"))
    assert checked.call_count <= 3 * 20 * 32


@on_virtual_time
async def test_names_do_not_pile_up_behind_an_unreadable_annotation():
    snapshot = snapshot_of(node("n1"))
    async with running(snapshot) as store:
        for prefix in "abcde":
            put(snapshot, service("web", dns_names=",".join([*names(prefix, 31), "not a name"])))
            await settled()
    assert len(store.records("web")) == 31 + 32
    assert store.records("web").keys() >= {*names("a", 31), *names("e", 31)}


def test_a_list_of_names_past_the_limit_is_refused_unparsed():
    with counting(policy, "split_names") as split:
        plan = snapshot_of().plan(model(service("web", dns_names="a.example.com," * 1200)))
    assert plan.problems[0].message.endswith("is unreadable: it is longer than 16384 characters")
    assert (plan.dns.names, plan.dns.complete, split.call_count) == ((), False, 0)
