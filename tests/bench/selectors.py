"""A thousand distinct selectors that each pick nearly every node."""

import asyncio
import json
import sys
import time

import aiohttp

from tests.bench import population
from tests.bench.footprint import run_program
from tests.bench.rig import Rig, in_flight
from tests.support import objects
from tests.support.api import control_plane

_SELECTORS = 1000
_NODES, _BURST, _ROOM = 300, 200, 100


def _objects(nodes, **annotations):
    return [
        *(objects.node(f"n{n}", {"tenant": f"t{n % _SELECTORS}"}) for n in range(nodes)),
        *(
            objects.service(f"s{n}", node_selector=f"tenant!=t{n}", **annotations)
            for n in range(_SELECTORS)
        ),
    ]


async def _admitted(rig, number):
    try:
        await rig.cordon(number)
    except aiohttp.ClientResponseError as error:
        if error.status != 403:
            raise
        return False
    return True


async def measure(_large, small, rounds, record):
    dump = small.plane.folder / "selectors.json"
    dump.write_text(json.dumps(_objects(population.LARGE.nodes)))
    seconds, peak = run_program(sys.executable, "-m", "webhook", "status", "-f", dump)
    record("status -f with 1,000 selectors s", seconds)
    record("status -f with 1,000 selectors MiB", peak)

    with control_plane(small.plane.programs) as plane:
        rig = Rig(population.Size("burst", _NODES), plane)
        async with rig.session:
            # Every Service has a budget, and each of the others' nodes counts against all of them.
            await in_flight(
                rig.create, _objects(_NODES, min_eligible_nodes=str(_NODES - 1 - _ROOM))
            )
            async with rig.serving("--enforce", "--no-node-verdicts") as server:
                for _ in range(rounds):
                    started = time.monotonic()
                    admitted = await asyncio.gather(*(_admitted(rig, n) for n in range(_BURST)))
                    record("burst s", time.monotonic() - started)
                    record("most cordons admitted of 200, with room for 100", sum(admitted))
                    record("least cordons admitted of 200, with room for 100", sum(admitted))
                    await in_flight(lambda number: rig.cordon(number, on=False), range(_BURST))
                    await rig.quiet(server)
