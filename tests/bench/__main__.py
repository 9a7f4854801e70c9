"""`make bench`. docs/performance.md gives the method. Linux only: it reads /proc."""

import asyncio
import contextlib
import shutil
import statistics
import sys
from collections import defaultdict

import click

from tests.bench import drains, footprint, listeners, reviews, selectors, tenants, writes
from tests.bench.population import LARGE, SMALL
from tests.bench.rig import EVERYTHING, Rig, console
from tests.support.api import control_plane
from webhook._sandbox.programs import control_plane_programs
from webhook.cli._output import Row, print_table

# Each of these is measured with the default flags, and again with everything turned on.
BOTH_WAYS = {
    "reviews": reviews.measure,
    "writes": writes.measure,
    "start": footprint.measure_start,
    "stalls": footprint.measure_stalls,
}
ALL_ON = {
    "retries": drains.measure_retries,
    "exclusion": drains.measure_exclusion,
    "slices": footprint.measure_slices,
    "heartbeats": writes.measure_heartbeats,
    "churn": footprint.measure_churn,
}
DEFAULTS = {
    "takeover": writes.measure_takeover,
    "files": footprint.measure_files,
    "selectors": selectors.measure,
    "listeners": listeners.measure,
    "tenants": tenants.measure,
}
PARTS = BOTH_WAYS | ALL_ON | DEFAULTS
_PREFIXES = {"": (), "all on: ": EVERYTHING}

# A figure, what it is divided by, and the bound on the result.
TARGETS = [
    ("large cordon reviews/s", "fastapi reviews/s", ">=", 0.7),
    ("large cordon reviews/s", "kopf reviews/s", ">=", 2.5),
    ("held evictions/s", "fastapi evictions/s", ">=", 0.7),
    ("API reads for those retries", None, "<=", 0),
    ("small cordon reviews/s", "large cordon reviews/s", "<=", 1.2),
    ("small Service mutations/s", "large Service mutations/s", "<=", 1.2),
    ("small Service validations/s", "large Service validations/s", "<=", 1.2),
    ("fan-out s", "bare fan-out s", "<=", 1.2),
    ("one change ms", "bare PATCH ms", "<=", 5),
    ("exclusion, idle ms", "exclusion, idle PATCH ms", "<=", 10),
    ("exclusion, fan-out ms", "exclusion, fan-out PATCH ms", "<=", 10),
    ("writes per Service in a burst", None, "<=", 3),
    ("reviews for 5,000 heartbeats", None, "<=", 0),
    ("writes for 5,000 heartbeats", None, "<=", 0),
    ("takeover after SIGKILL s", None, "<=", 20),
    ("takeover after SIGTERM s", None, "<=", 5),
    ("start to ready s", "1.5 bare lists and 2 s", "<=", 1),
    ("status -f json s", "json.load s", "<=", 2),
    ("status -f yaml MiB", None, "<=", 1024),
    ("plan s", "status -f json s", "<=", 3),
    ("check --survive zone s", "status -f json s", "<=", 3),
    ("status -f with 1,000 selectors MiB", None, "<=", 150),
    ("most cordons admitted of 200, with room for 100", None, "<=", 100),
    ("least cordons admitted of 200, with room for 100", None, ">=", 50),
    ("slice updates/s", None, ">=", 495),
    *(
        target
        for during in ("fan-out", "relist", "slice churn")
        for target in (
            (f"stall in a {during}, wall ms", None, "<=", 50),
            (f"slowest review in a {during} ms", None, "<=", 2000),
        )
    ),
    *(
        (f"peak memory, with {what} MiB", None, "<=", 200)
        for what in ("relists", "slice churn", "churn")
    ),
    (
        "memory in the last minute of churn MiB",
        "memory in the first minute of churn MiB",
        "<=",
        1.05,
    ),
]


@contextlib.asynccontextmanager
async def seeded(programs):
    async with contextlib.AsyncExitStack() as stack:
        rigs = []
        for size in (LARGE, SMALL):
            rig = Rig(size, stack.enter_context(control_plane(programs)))
            await stack.enter_async_context(rig.session)
            await rig.seed()
            rigs.append(rig)
        yield rigs


async def measure(rigs, part, rounds, samples):
    for prefix, flags in _PREFIXES.items():
        if part in (DEFAULTS if flags else ALL_ON):
            continue

        def record(name, value, prefix=prefix):
            samples[prefix + name].append(value)
            console.print(f"{name}: {value:.5g}")

        console.rule(prefix + part)
        for rig in rigs:
            rig.flags = flags
        await PARTS[part](*rigs, rounds, record)


async def run(programs, parts, rounds, samples):
    async with seeded(programs) as rigs:
        for part in parts:
            await measure(rigs, part, rounds, samples)


def _figure(name, values):
    """Figures are medians. Of a longest, a slowest, a most or a least, the worst round counts."""
    if name.startswith(("stall", "slowest", "most", "API reads")):
        return max(values)
    return min(values) if name.startswith("least") else statistics.median(values)


def report(samples):
    print_table(
        ["FIGURE", "MEDIAN", "LEAST", "MOST"],
        (
            Row([name, *(f"{f(v):.5g}" for f in (statistics.median, min, max))])
            for name, v in samples.items()
        ),
    )
    rows = []
    for prefix in _PREFIXES:
        named = {
            name.removeprefix(prefix): v for name, v in samples.items() if name.startswith(prefix)
        }
        figures = {name: _figure(name, values) for name, values in named.items()}
        if "bare list s" in figures:
            figures["1.5 bare lists and 2 s"] = 1.5 * figures["bare list s"] + 2
        for name, base, relation, bound in TARGETS:
            if name in figures:
                value = figures[name] / figures.get(base, 1)
                met = value >= bound if relation == ">=" else value <= bound
                label = prefix + (f"{name} / {base}" if base else name)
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
    asyncio.run(run(control_plane_programs("1.34"), parts or list(PARTS), rounds, samples))
    report(samples)


if __name__ == "__main__":
    main()
