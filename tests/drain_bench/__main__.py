"""`make drain-bench`. docs/drain-benchmark.md gives the method."""

import contextlib
import shutil
import sys
import time
from collections import Counter
from dataclasses import dataclass

import click

from tests.drain_bench.balancer import load_balancer
from tests.drain_bench.traffic import Request, steady_requests
from tests.kind import shop
from tests.support.kind import PATIENCE, CommandError, drain_arguments, kind_cluster, run
from tests.support.waiting import eventually
from webhook.cli._output import Row, print_table

CUT_OFF = 10  # Seconds for which a drained node is unreachable, as it would be in a reboot.
TAIL = 10  # Seconds of requests after the last uncordon, since a node's return can lose some too.


@dataclass(frozen=True)
class Outcome:
    guard: str
    seconds: float
    requests: list[Request]

    @property
    def lost(self):
        return [each for each in self.requests if each.failure]

    def cells(self):
        sent = Counter(each.service for each in self.requests)
        lost = Counter(each.service for each in self.lost)
        figures = [f"{lost[name]:,} of {sent[name]:,}" for name in shop.SERVICES]
        return [self.guard, *figures, f"{self.seconds:.0f} s"]


def say(message):
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def cut_off(node):
    """Drop every packet to and from a node, inside its own container.

    Pausing the container would not do, because the kernel would go on forwarding its node ports.
    """

    def change(action):
        for chain in (["PREROUTING", "-i"], ["POSTROUTING", "-o"]):
            rule = ["-t", "mangle", action, *chain, "eth0", "-j", "DROP"]
            run("docker", "exec", node, "iptables", "--wait", *rule)

    change("--insert")
    try:
        yield
    finally:
        change("--delete")


def wait_until_steady(cluster, balancer):
    cluster.wait_for_nodeward()
    shop.wait_until_ready(cluster)
    expected = dict.fromkeys(shop.SERVICES, len(cluster.workers)) | {"local": shop.REPLICAS}
    eventually(balancer.nodes_in_use, expected, timeout=PATIENCE)


def roll(cluster, balancer, guard):
    """Drain, cut off and uncordon each worker in turn. `guard` is only the outcome's label."""
    steps = []

    def begin(step):
        say(f"  {step}")
        steps.append((time.monotonic(), step))

    begin("start the requests")
    with steady_requests(balancer.ports) as requests:
        start = time.monotonic()
        for node in cluster.workers:
            begin(f"drain {node}")
            cluster.kubectl(*drain_arguments(node))
            begin(f"cut off {node}")
            with cut_off(node):
                time.sleep(CUT_OFF)
            begin(f"uncordon {node}")
            cluster.kubectl("uncordon", node)
        seconds = time.monotonic() - start
        time.sleep(TAIL)
    outcome = Outcome(guard, seconds, requests)
    losses = Counter(
        (max(step for step in steps if step[0] <= each.sent_at)[1], each.service, each.failure)
        for each in outcome.lost
    )
    for (step, service, failure), count in losses.items():
        say(f"  {service} lost {count} during '{step}': {failure}")
    say(f"  lost {len(outcome.lost):,} of {len(requests):,} in {seconds:.0f} s")
    return outcome


def measure(runs, traffic_delay):
    values = {"off": [], "on": ["guard.enabled=true", f"guard.trafficDelay={traffic_delay}s"]}
    say("building the image and creating the cluster")
    with kind_cluster() as cluster:
        shop.deploy(cluster)
        with load_balancer(cluster) as balancer:
            for guard in runs:
                say(f"guard {guard}")
                outcome = None
                try:
                    cluster.install(*values[guard])
                    wait_until_steady(cluster, balancer)
                    outcome = roll(cluster, balancer, guard)
                finally:
                    if outcome is None or (guard == "on" and outcome.lost):
                        say(cluster.diagnosis())
                yield outcome


@click.command()
@click.option(
    "--traffic-delay",
    type=click.IntRange(1, 60),
    default=10,
    show_default=True,
    help="The guard's delay, in seconds. HAProxy's health checks need 6 to accept a node.",
)
@click.argument("runs", nargs=-1, type=click.Choice(["off", "on"]))
def main(runs, traffic_delay):
    """Count the requests that a rolling drain loses, with the guard off and then on.

    Name the runs to have others, such as `off on on on`. They share one cluster. The exit status
    is 1 if a run with the guard on lost a request.
    """
    if sys.platform != "linux":
        sys.exit(
            "the benchmark needs Linux, where the host can reach the addresses of kind's nodes"
        )
    if not shutil.which("haproxy"):
        sys.exit("the benchmark needs haproxy on the PATH, which Debian has under that name")
    try:
        outcomes = list(measure(runs or ("off", "on"), traffic_delay))
    except CommandError as error:
        sys.exit(f"failed: {error}")
    print("Requests lost, for each Service:")
    headers = ["GUARD", *map(str.upper, shop.SERVICES), "TIME"]
    print_table(headers, (Row(each.cells()) for each in outcomes))
    if any(each.guard == "on" and each.lost for each in outcomes):
        sys.exit("requests were lost with the guard on")


if __name__ == "__main__":
    main()
