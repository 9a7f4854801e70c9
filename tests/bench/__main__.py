"""`make bench`. docs/performance.md gives the method. Linux only: it reads /proc."""

import asyncio
import contextlib
import shutil
import statistics
import sys
from collections import defaultdict

import click

from tests.bench import footprint, reviews, writes
from tests.bench.population import LARGE, SMALL
from tests.bench.rig import Rig, console
from webhook._sandbox.plane import control_plane
from webhook._sandbox.programs import control_plane_programs
from webhook.cli._output import Row, print_table

PARTS = {
    "reviews": reviews.measure,
    "writes": writes.measure,
    "heartbeats": writes.measure_heartbeats,
    "takeover": writes.measure_takeover,
    "start": footprint.measure_start,
    "files": footprint.measure_files,
    "stalls": footprint.measure_stalls,
    "churn": footprint.measure_churn,
}

# A figure, what it is divided by, and the bound on the result.
TARGETS = [
    ("large cordon reviews/s", "fastapi reviews/s", ">=", 0.6),
    ("large cordon reviews/s", "kopf reviews/s", ">=", 2.5),
    ("small cordon reviews/s", "large cordon reviews/s", "<=", 1.5),
    ("small Service mutations/s", "large Service mutations/s", "<=", 1.5),
    ("small Service validations/s", "large Service validations/s", "<=", 1.5),
    ("fan-out s", "bare fan-out s", "<=", 1.3),
    ("one change ms", "bare PATCH ms", "<=", 5),
    ("writes per Service in a burst", None, "<=", 3),
    ("reviews for 5,000 heartbeats", None, "<=", 0),
    ("writes for 5,000 heartbeats", None, "<=", 0),
    ("takeover after SIGKILL s", None, "<=", 20),
    ("takeover after SIGTERM s", None, "<=", 5),
    ("start to ready s", "1.5 bare lists and 2 s", "<=", 1),
    ("status -f json s", "json.load s", "<=", 2),
    ("status -f yaml MiB", None, "<=", 1024),
    ("stall in a fan-out, wall ms", None, "<=", 50),
    ("stall in a relist, wall ms", None, "<=", 50),
    ("slowest review in a fan-out ms", None, "<=", 2000),
    ("slowest review in a relist ms", None, "<=", 2000),
    ("peak memory, with relists MiB", None, "<=", 200),
    ("peak memory, with churn MiB", None, "<=", 200),
    (
        "memory in the last minute of churn MiB",
        "memory in the first minute of churn MiB",
        "<=",
        1.05,
    ),
]


async def run(programs, parts, rounds, record):
    async with contextlib.AsyncExitStack() as stack:
        rigs = []
        for size in (LARGE, SMALL):
            rig = Rig(size, stack.enter_context(control_plane(programs)))
            await stack.enter_async_context(rig.session)
            await rig.seed()
            rigs.append(rig)
        for part in parts:
            console.rule(part)
            await PARTS[part](*rigs, rounds, record)


def report(samples):
    print_table(
        ["FIGURE", "MEDIAN", "LEAST", "MOST"],
        (
            Row([name, *(f"{f(v):.5g}" for f in (statistics.median, min, max))])
            for name, v in samples.items()
        ),
    )
    # Of a longest or a slowest, the worst round is the one that counts.
    figures = {
        name: (max if name.startswith(("stall", "slowest")) else statistics.median)(values)
        for name, values in samples.items()
    }
    if "bare list s" in figures:
        figures["1.5 bare lists and 2 s"] = 1.5 * figures["bare list s"] + 2
    rows = []
    for name, base, relation, bound in TARGETS:
        if name in figures:
            value = figures[name] / figures.get(base, 1)
            met = value >= bound if relation == ">=" else value <= bound
            label = f"{name} / {base}" if base else name
            rows.append(
                Row([label, f"{value:.2f}", f"{relation} {bound}", "met" if met else "MISSED"])
            )
    print()
    print_table(["MEASURE", "RESULT", "TARGET", ""], rows)


@click.command()
@click.option("--rounds", default=3, show_default=True)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(rounds, parts):
    """Seed two clusters and measure nodeward on them: every part, unless some are named."""
    if not shutil.which("wrk"):
        sys.exit("the benchmark needs wrk, which Debian has under that name")
    samples = defaultdict(list)

    def record(name, value):
        samples[name].append(value)
        console.print(f"{name}: {value:.5g}")

    asyncio.run(run(control_plane_programs("1.34"), parts or list(PARTS), rounds, record))
    report(samples)


if __name__ == "__main__":
    main()
