"""`make drain-bench`. docs/drain-benchmark.md gives the method."""

import contextlib
import itertools
import math
import shutil
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import click

from tests.drain_bench import workloads
from tests.drain_bench.balancer import load_balancer
from tests.drain_bench.draining import Drain, drain
from tests.drain_bench.traffic import Client, Request, Stream, steady_requests
from tests.support.kind import PATIENCE, CommandError, kind_cluster, run
from tests.support.waiting import eventually
from webhook.cli._output import Row, print_table

CUT_OFF = 10  # Seconds for which a drained node is unreachable, as it would be in a reboot.
TAIL = 10  # Seconds of requests after the last uncordon, since a node's return can lose some too.
HEALTH_PORT = 30056


# Further clients of the careful Service `cluster`. No setting of nodeward moves an open connection.
OPEN_CONNECTIONS = {
    "keep-alive": "Careful, kept-alive connections",
    "keep-alive-5s": "Careful, kept alive for at most 5 s",
    "stream": "Careful, one long stream",
}


@dataclass(frozen=True)
class Outcome:
    protection: str
    drains: list[Drain]
    requests: list[Request]

    @property
    def lost(self):
        return [each for each in self.requests if each.failure]

    @property
    def failed(self):
        return self.protection == "on" and any(e.service in workloads.TITLES for e in self.lost)

    def losses(self):
        sent = Counter(each.service for each in self.requests)
        lost = Counter(each.service for each in self.lost)
        return [f"{lost[name]:,} of {sent[name]:,}" for name in workloads.TITLES | OPEN_CONNECTIONS]

    def times(self):
        holds = ([d.held[name] for d in self.drains if name in d.held] for name in workloads.TITLES)
        rows = [*holds, [each.seconds for each in self.drains]]
        return [" ".join(f"{each:.0f}" for each in row) or "-" for row in rows]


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
    # For two minutes, an earlier run's unanswered connection would send any new one from the same
    # port to the same dead Pod. conntrack exits with 1 if there is none.
    for node in cluster.workers:
        command = "conntrack --delete --proto tcp --state SYN_SENT || test $? = 1"
        run("docker", "exec", node, "sh", "-c", command)


def roll(cluster, balancer, protection):
    """Drain, cut off and uncordon each worker in turn."""
    steps, drains, port = [], [], balancer.ports["cluster"]
    others = [
        Client("keep-alive", port, max_age=math.inf),
        Client("keep-alive-5s", port, max_age=5),
        Stream("stream", port),
    ]

    def begin(step):
        say(f"  {step}")
        steps.append((time.monotonic(), step))

    begin("start the requests")
    with steady_requests(balancer.ports, *others) as requests:
        for node in cluster.workers:
            begin(f"drain {node}")
            drains.append(drain(cluster, node, protected=protection == "on"))
            begin(f"cut off {node}")
            with cut_off(node):
                time.sleep(CUT_OFF)
            begin(f"uncordon {node}")
            cluster.kubectl("uncordon", node)
        time.sleep(TAIL)
    outcome = Outcome(protection, drains, requests)
    losses = defaultdict(list)
    for each in outcome.lost:
        began, step = max(step for step in steps if step[0] <= each.sent_at)
        losses[step, each.service, each.failure].append(each.sent_at - began)
    for (step, service, failure), times in losses.items():
        when = f"{min(times):.1f} to {max(times):.1f} s into '{step}'"
        say(f"  {service} lost {len(times)}, {when}: {failure}")
    say(f"  lost {len(outcome.lost):,} of {len(requests):,}")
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
                    if outcome is None or outcome.failed:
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
    one cluster. It exits with 1 if a run with protection on lost a request on a new connection.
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
    headers = ["WORKLOAD", *(each.protection.upper() for each in outcomes)]
    for heading, last_rows, cells in (
        ("Requests lost, with protection:", OPEN_CONNECTIONS.values(), Outcome.losses),
        ("Seconds that nodeward held its Pod, in each drain:", ["The whole drain"], Outcome.times),
    ):
        print(heading)
        titles = [*workloads.TITLES.values(), *last_rows]
        print_table(headers, map(Row, zip(titles, *map(cells, outcomes), strict=True)))
    if any(each.failed for each in outcomes):
        sys.exit("requests were lost with protection on")


if __name__ == "__main__":
    main()
