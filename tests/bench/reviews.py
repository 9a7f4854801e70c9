"""Reviews a second, sent straight to a webhook by wrk. All are dry runs."""

import copy
import json
import re
import statistics
from pathlib import Path

from tests.bench import population
from tests.bench.figures import ratio
from tests.bench.rig import UNPACED, in_flight
from tests.support.reviews import eviction, review
from tests.support.tools import output_of

_BODIES = 200
_TURNS = 5  # of a second each: a shared machine's speed drifts within seconds


def _spread(count):
    return range(0, count, max(1, count // _BODIES))


async def _cordons(rig):
    for number in _spread(rig.size.nodes):
        old = rig.cluster.node(f"n{number}")
        new = copy.deepcopy(old)
        new["spec"]["unschedulable"] = True
        yield review("UPDATE", new, old, name=f"n{number}")


async def _evictions(rig):
    pods = [each[0] for each in population.pods_on(rig.size, _spread(rig.size.nodes)).values()]
    await in_flight(rig.create, pods)
    for pod in pods:
        yield eviction(pod["metadata"]["name"], pod["metadata"]["namespace"])


async def _pods(rig):
    """With no port, so that only a Service's selector shows that they take requests."""
    for number in _spread(rig.size.services):
        pod = population.pod(number, "new")
        del pod["spec"]["containers"][0]["ports"]
        yield review("CREATE", pod, namespace=pod["metadata"]["namespace"])


async def _services(rig):
    for number in _spread(rig.size.covered):
        yield review("CREATE", population.service(rig.size, number))


# The route, the reviews, and what each answer must hold.
_KINDS = {
    "a cordon": ("/validate", _cordons, "warnings"),
    "an eviction": ("/validate", _evictions, "would hold"),
    "a Pod": ("/mutate", _pods, "patch"),
    "a Service": ("/mutate", _services, "patch"),
}


async def _bodies(reviews):
    return [
        json.dumps(each | {"request": each["request"] | {"dryRun": True}}) async for each in reviews
    ]


def _rate(server, route, bodies, expected):
    for body in bodies[::50]:
        status, text = server.post(route, body)
        assert status == 200, text
        assert expected in text, text
    file = server.process.log.with_name("bodies")
    file.write_text("\n".join(bodies))
    script = Path(__file__).with_name("rotate.lua")
    url = f"https://127.0.0.1:{server.port}{route}"
    said = output_of("wrk", "-t1", "-c8", "-d1s", "-s", script, url, "--", file)
    assert not re.search("Non-2xx|Socket errors", said), said
    return float(re.search(r"Requests/sec:\s+([\d.]+)", said)[1])


def _in_turns(*contenders):
    turns = [[_rate(*each) for each in contenders] for _ in range(_TURNS)]
    return map(statistics.median, zip(*turns, strict=True))


async def measure(large, small):
    async with (
        large.restoring(()),
        small.restoring(()),
        large.serving(*UNPACED) as big,
        small.serving(*UNPACED) as little,
    ):
        cordons = await _bodies(_cordons(large))
        with small.peer("fastapi") as fastapi, small.peer("kopf") as kopf:
            ours, plain, framework = _in_turns(
                (big, "/validate", cordons, "warnings"),
                *((peer, "/validate", cordons, "allowed") for peer in (fastapi, kopf)),
            )
        yield ratio("Cordon reviews, against FastAPI", ours, plain, "a second", least=0.6)
        yield ratio("Cordon reviews, against kopf", ours, framework, "a second")

        for name, (route, reviews, expected) in _KINDS.items():
            rates = _in_turns(
                (big, route, await _bodies(reviews(large)), expected),
                (little, route, await _bodies(reviews(small)), expected),
            )
            measure = f"Review of {name}, at ten times the cluster"
            yield ratio(measure, *(1e6 / rate for rate in rates), "µs", most=1.2)
