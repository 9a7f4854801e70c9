"""The incremental snapshot, held to a recomputation from scratch."""

import copy
import random

import pytest

from tests.support import naive
from tests.support.objects import endpoint_slice, model, node, put, service, snapshot_of
from webhook._engine.impact import impact
from webhook._engine.snapshot import Observer
from webhook._model.objects import Key
from webhook._rules.selectors import Selector

MAKERS = {
    "Node": (naive.random_node, naive.NODE_NAMES),
    "Service": (naive.random_service, naive.SERVICE_NAMES),
    "EndpointSlice": (naive.random_slice, [f"slice-{number}" for number in range(14)]),
}


class Woken(Observer):
    def __init__(self):
        self.names = set()

    def node_changed(self, old, new):
        self.names.add((old or new).name)

    def service_changed(self, key, old, new):
        self.names.add(key.name)

    def sets_changed(self, services):
        self.names.update(key.name for key in services)


def summary(snapshot):
    return {
        key.name: {
            "members": set(view.sets.members),
            "eligible": set(view.sets.eligible),
            "ready": view.sets.tally.ready,
            "minimum": view.policy.minimum.nodes,
            "hash": view.stamp.hash,
        }
        for key, view in snapshot.services.items()
        if view.policy.covered
    }


def delete(snapshot, kind, name):
    if kind == "Node":
        snapshot.delete_node(name)
    else:
        (snapshot.delete_service if kind == "Service" else snapshot.delete_slice)(Key("shop", name))


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_events_gives_what_recomputing_gives(seed):
    rng = random.Random(seed)
    snapshot, world, before = snapshot_of(), {}, {}
    for _ in range(400):
        kind = rng.choice(["Node", "Node", "Service", "EndpointSlice"])
        make, names = MAKERS[kind]
        name = rng.choice(names)
        with snapshot.observed_by(woken := Woken()):
            if rng.random() < 0.15:
                world.pop((kind, name), None)
                delete(snapshot, kind, name)
            else:
                world[kind, name] = make(rng, name)
                put(snapshot, world[kind, name])

        expected = naive.recompute(world.values())
        assert summary(snapshot) == expected
        assert {name for name in expected if expected[name] != before.get(name)} <= woken.names
        before = expected
        for name, sets in expected.items():
            view = snapshot.services[Key("shop", name)]
            assert {
                n for n, each in snapshot.nodes.items() if not snapshot.reasons(view, each)
            } == sets["eligible"]

    for kind, name in world:
        delete(snapshot, kind, name)
    assert not any(len(part) for part in vars(snapshot).values() if hasattr(part, "__len__"))


@pytest.mark.parametrize("seed", range(60))
def test_the_impact_of_a_change_is_what_making_it_does(seed):
    rng = random.Random(seed)
    manifests = naive.random_cluster(rng)
    snapshot = snapshot_of(*manifests)
    untouched = copy.deepcopy(summary(snapshot))
    others = [each for each in manifests if each["kind"] != "Node"]
    stored = {each["metadata"]["name"]: each for each in manifests if each["kind"] == "Node"}

    def versions(names):
        return {
            name: naive.random_node(rng, name) if rng.random() < 0.8 else None for name in names
        }

    def overlay(nodes):
        return {name: each and model(each) for name, each in nodes.items()}

    def world(nodes):
        return naive.recompute([*others, *filter(None, (stored | assumed | nodes).values())])

    for _ in range(5):
        names = rng.sample(naive.NODE_NAMES, rng.randrange(1, 4))
        assumed, old, new = (
            versions(rng.sample(naive.NODE_NAMES, 2)),
            versions(names),
            versions(names),
        )
        effects = impact(snapshot, overlay(old), overlay(new), assuming=overlay(assumed))
        before, after = world(old), world(new)
        assert {
            key.name: (e.before.eligible, e.after.eligible, e.before.ready, e.after.ready)
            for e in effects
            for key in e.services
        } == {
            name: (len(was["eligible"]), len(now["eligible"]), was["ready"], now["ready"])
            for name, was in before.items()
            if was["eligible"] != (now := after[name])["eligible"]
        }
    assert summary(snapshot) == untouched


def test_changes_that_cannot_matter_wake_no_service():
    snapshot = snapshot_of(
        node("n1"),
        node("n2"),
        endpoint_slice("local", "n2"),
        service("web"),
        service("local", local=True),
    )
    beat = node("n1")
    beat["metadata"] |= {"resourceVersion": "9", "annotations": {"a": "b"}}
    with snapshot.observed_by(woken := Woken()):
        put(snapshot, beat)
        put(snapshot, endpoint_slice("local", "n2", "n2"))
        put(snapshot, endpoint_slice("web", "n1"))
        assert (woken.names, snapshot.nodes["n1"].version) == (set(), "9")
        put(snapshot, node("n1", {"unrelated": "yes"}, tainted=["gpu"]))
        assert woken.names == {"n1"}
        put(snapshot, node("n1", cordoned=True))
        assert woken.names == {"n1", "web"}


def test_a_review_walks_neither_the_nodes_nor_the_services(monkeypatch):
    nodes = [node(f"n{n}", {f"team-{n % 50}": "yes"}) for n in range(200)]
    services = [service(f"s{n}", node_selector=f"team-{n % 50}") for n in range(500)]
    snapshot = snapshot_of(*nodes, *services)
    matched, matches = [], Selector.matches
    monkeypatch.setattr(Selector, "matches", lambda *a: matched.append(1) or matches(*a))
    old = {"n1": snapshot.nodes["n1"]}

    [effect] = impact(snapshot, old, {"n1": model(node("n1", {"team-1": "yes"}, cordoned=True))})
    assert (len(effect.services), len(matched)) == (10, 0)
    assert len(impact(snapshot, old, {"n1": model(node("n1", {"team-2": "yes"}))})) == 2
    assert len(matched) == 2
