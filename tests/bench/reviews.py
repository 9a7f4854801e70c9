"""Reviews a second, sent straight to a webhook by wrk."""

import contextlib
import copy
import json
import re
import sys
from pathlib import Path

from tests.bench import population
from tests.support.reviews import review
from tests.support.server import Server
from tests.support.tools import output_of
from tests.support.waiting import eventually
from webhook._sandbox.process import free_port

_BODIES = 250
# A shared machine's speed drifts within seconds, so the servers take many short turns.
_SECONDS = 1
TURNS = 4  # in a round


def cordon_reviews(rig):
    for number in range(0, rig.size.nodes, rig.size.nodes // _BODIES):
        old = rig.cluster.node(f"n{number}")
        new = copy.deepcopy(old)
        new["spec"]["unschedulable"] = True
        yield json.dumps(review("UPDATE", new, old, dryRun=True, name=f"n{number}"))


def _service_reviews(rig):
    for number in range(0, rig.size.covered, max(1, rig.size.covered // _BODIES)):
        yield json.dumps(review("CREATE", population.service(rig.size, number), dryRun=True))


def rate(rig, server, route, bodies, expected):
    for body in bodies[::10]:
        status, text = server.post(route, body)
        assert status == 200, text
        assert expected in text, text
    file = rig.plane.folder / "bodies"
    file.write_text("\n".join(bodies))
    script = Path(__file__).with_name("rotate.lua")
    url = f"https://127.0.0.1:{server.port}{route}"
    said = output_of("wrk", "-t1", "-c8", f"-d{_SECONDS}s", "-s", script, url, "--", file)
    assert not re.search("Non-2xx|Socket errors", said), said
    return float(re.search(r"Requests/sec:\s+([\d.]+)", said)[1])


@contextlib.contextmanager
def peer(rig, name, body):
    port, folder = free_port(), rig.plane.folder
    command = [
        sys.executable,
        "-m",
        "tests.bench.peers",
        name,
        str(port),
        folder / "api.crt",
        folder / "api.key",
    ]
    server = Server(rig.plane.spawn(name, command), {"webhook": port})

    def answers():
        server.process.check()
        with contextlib.suppress(OSError):
            return server.post("/validate", body)[0] == 200

    try:
        eventually(answers)
        yield server
    finally:
        server.process.kill()


async def measure(large, small, rounds, record):
    cordons = {rig: list(cordon_reviews(rig)) for rig in (large, small)}
    async with large.serving() as big, small.serving() as little:
        with (
            peer(small, "fastapi", cordons[large][0]) as fastapi,
            peer(small, "kopf", cordons[large][0]) as kopf,
        ):
            for _ in range(rounds * TURNS):
                for name, other in (("fastapi", fastapi), ("kopf", kopf)):
                    record(
                        f"{name} reviews/s",
                        rate(large, other, "/validate", cordons[large], "allowed"),
                    )
                for rig, server in ((large, big), (small, little)):
                    size, creates = rig.size.name, list(_service_reviews(rig))
                    record(
                        f"{size} cordon reviews/s",
                        rate(rig, server, "/validate", cordons[rig], "leaves the"),
                    )
                    record(
                        f"{size} Service mutations/s",
                        rate(rig, server, "/mutate", creates, "patch"),
                    )
                    record(
                        f"{size} Service validations/s",
                        rate(rig, server, "/validate", creates, "allowed"),
                    )
