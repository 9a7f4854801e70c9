"""`make drain-bench`. docs/drain-benchmark.md gives the method."""

import contextlib
import itertools
import shutil
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import click

from tests.drain_bench import workloads
from tests.drain_bench.balancer import load_balancer
from tests.drain_bench.traffic import Request, steady_requests
from tests.kind import shop
from tests.support.kind import PATIENCE, CommandError, drain_arguments, kind_cluster, run
from tests.support.waiting import eventually
from webhook.cli._output import Row, print_table

CUT_OFF = 10  # Seconds for which a drained node is unreachable, as it would be in a reboot.
TAIL = 10  # Seconds of requests after the last uncordon, since a node's return can lose some too.
HEALTH_PORT = 30056


@dataclass(frozen=True)
class Outcome:
    protection: str
    seconds: float
    requests: list[Request]

    @property
    def lost(self):
        return [each for each in self.requests if each.failure]

    def cells(self):
        sent = Counter(each.service for each in self.requests)
        lost = Counter(each.service for each in self.lost)
        figures = [f"{lost[name]:,} of {sent[name]:,}" for name in workloads.TITLES]
        return [*figures, f"{self.seconds:.0f} s"]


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
    workloads.wait_until_ready(cluster)
    eventually(balancer.nodes_in_use, workloads.nodes_that_serve(cluster), timeout=PATIENCE)


def drain(cluster, node, protection):
    if protection == "on":
        cluster.kubectl(*drain_arguments(node))
        return
    # A plain drain would never end. Do what its operator then does, and delete that one Pod.
    cluster.kubectl(*drain_arguments(node), f"--pod-selector=app!={workloads.STUCK}")
    stuck = [f"--selector=app={workloads.STUCK}", f"--field-selector=spec.nodeName={node}"]
    cluster.kubectl("delete", "pods", f"--namespace={shop.NAMESPACE}", *stuck)


def roll(cluster, balancer, protection):
    """Drain, cut off and uncordon each worker in turn."""
    steps = []

    def begin(step):
        say(f"  {step}")
        steps.append((time.monotonic(), step))

    begin("start the requests")
    with steady_requests(balancer.ports) as requests:
        start = time.monotonic()
        for node in cluster.workers:
            begin(f"drain {node}")
            drain(cluster, node, protection)
            begin(f"cut off {node}")
            with cut_off(node):
                time.sleep(CUT_OFF)
            begin(f"uncordon {node}")
            cluster.kubectl("uncordon", node)
        seconds = time.monotonic() - start
        time.sleep(TAIL)
    outcome = Outcome(protection, seconds, requests)
    losses = defaultdict(list)
    for each in outcome.lost:
        began, step = max(step for step in steps if step[0] <= each.sent_at)
        losses[step, each.service, each.failure].append(each.sent_at - began)
    for (step, service, failure), times in losses.items():
        when = f"{min(times):.1f} to {max(times):.1f} s into '{step}'"
        say(f"  {service} lost {len(times)}, {when}: {failure}")
    say(f"  lost {len(outcome.lost):,} of {len(requests):,} in {seconds:.0f} s")
    return outcome


def measure(runs, traffic_delay):
    guard = ["guard.enabled=true", f"guard.trafficDelay={traffic_delay}s"]
    everything = [*guard, "guard.protectPods=true", f"guard.healthCheckNodePort={HEALTH_PORT}"]
    values = {"off": ["guard.enabled=false"], "guard": guard, "on": everything}
    say("building the image and creating the cluster")
    with kind_cluster() as cluster:
        workloads.deploy(cluster)
        with load_balancer(cluster, workloads.TITLES, workloads.STATIC) as balancer:
            for previous, protection in itertools.pairwise([None, *runs]):
                say(f"protection {protection}")
                outcome, on = None, protection == "on"
                try:
                    cluster.install(*values[protection])
                    if on != (previous == "on"):
                        workloads.restart(cluster)
                        balancer.check_static_pools_on(HEALTH_PORT if on else None)
                    wait_until_steady(cluster, balancer)
                    outcome = roll(cluster, balancer, protection)
                finally:
                    if outcome is None or (on and outcome.lost):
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
@click.argument("runs", nargs=-1, type=click.Choice(["off", "guard", "on"]))
def main(runs, traffic_delay):
    """Count the requests that a rolling drain loses, with protection off and then on.

    Name the runs to have others, such as `off guard on on`; `guard` is the guard alone. They share
    one cluster. The exit status is 1 if a run with protection on lost a request.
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
    print("Requests lost, with protection:")
    headers = ["WORKLOAD", *(each.protection.upper() for each in outcomes)]
    titles = [*workloads.TITLES.values(), "Time for three workers"]
    print_table(headers, map(Row, zip(titles, *(each.cells() for each in outcomes), strict=True)))
    if any(each.protection == "on" and each.lost for each in outcomes):
        sys.exit("requests were lost with protection on")


if __name__ == "__main__":
    main()
