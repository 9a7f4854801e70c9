"""A kind cluster with three workers, for `make kind-test` and `make drain-bench`.

KIND_NODE_IMAGE names another node image than kind's own, and BASE_IMAGE another base than the
Dockerfile's.
"""

import contextlib
import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import CHART, ROOT, docker_works, tool
from tests.support.waiting import eventually
from webhook._sandbox.programs import control_plane_programs

NAMESPACE = "nodeward-system"
PATIENCE = 180  # Seconds. Four kubelets may be sharing two cores.

_NODES = """
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes: [{role: control-plane}, {role: worker}, {role: worker}, {role: worker}]
"""


class CommandError(Exception):
    """A program that we ran has failed, or is missing."""


@dataclass(frozen=True)
class Release:
    """A chart, and the tag of the image that was built beside it."""

    chart: Path
    tag: str

    @property
    def image(self):
        return f"nodeward:{self.tag}"


CHECKOUT = Release(CHART, "kind")


def run(*command, check=True, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if check and result.returncode:
        raise CommandError(f"{shlex.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result


def build(release, source):
    if not docker_works():
        raise CommandError("kind needs a running Docker engine, and none answers here")
    base = [f"--build-arg=BASE_IMAGE={base}"] if (base := os.environ.get("BASE_IMAGE")) else []
    run("docker", "build", *base, "--tag", release.image, source)


@contextlib.contextmanager
def kind_cluster():
    """A new cluster whose nodes have this checkout's image. Your kubeconfig is not touched."""
    build(CHECKOUT, ROOT)
    with tempfile.TemporaryDirectory(prefix="nodeward-kind-") as folder:
        cluster = KindCluster(Path(folder))
        image = [f"--image={image}"] if (image := os.environ.get("KIND_NODE_IMAGE")) else []
        try:
            cluster.kind("create", "cluster", "--config=-", *image, input=_NODES)
            cluster.load(CHECKOUT)
            cluster.kubectl(
                "wait", "nodes", "--all", "--for=condition=Ready", f"--timeout={PATIENCE}s"
            )
            yield cluster
        finally:
            cluster.kind("delete", "cluster")


class KindCluster:
    def __init__(self, folder):
        self.folder = folder
        self._name = f"nodeward-{secrets.token_hex(3)}"
        # Each is the name of both a Node and its container.
        self.workers = [f"{self._name}-worker{suffix}" for suffix in ("", "2", "3")]
        self.env = os.environ | {
            "KUBECONFIG": str(folder / "kubeconfig"),
            "KUBECACHEDIR": str(folder / "cache"),
            "PATH": f"{control_plane_programs(None)}{os.pathsep}{os.environ['PATH']}",
        }

    def kind(self, *arguments, **options):
        return run(tool("kind"), *arguments, f"--name={self._name}", env=self.env, **options)

    def kubectl(self, *arguments, **options):
        return run("kubectl", *arguments, env=self.env, **options)

    def helm(self, *arguments):
        return run(tool("helm"), *arguments, f"--namespace={NAMESPACE}", env=self.env)

    def nodeward(self, *arguments):
        return run(sys.executable, "-m", "webhook", *arguments, env=self.env)

    @contextlib.contextmanager
    def kubectl_in_background(self, *arguments):
        """Yields the process, with both of its output streams on `stdout`."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(["kubectl", *arguments], env=self.env, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json").stdout)

    def load(self, release):
        self.kind("load", "docker-image", release.image)

    def install(self, *values, release=CHECKOUT):
        """Install or upgrade with Helm. A value that is not given returns to its default."""
        flags = [f"--set={value}" for value in (f"image.tag={release.tag}", *values)]
        self.helm("upgrade", "--install", "--create-namespace", "nodeward", release.chart, *flags)
        self.wait_for_nodeward()

    def wait_for_nodeward(self):
        """Wait until the replicas that were replaced have gone, and one of the others leads."""
        self.wait_for_rollout(NAMESPACE, "deployment/nodeward")
        eventually(self.leader, timeout=PATIENCE)
        eventually(self._is_reviewed, timeout=PATIENCE)

    def wait_for_rollout(self, namespace, workload):
        self.kubectl("rollout", "status", "-n", namespace, workload, f"--timeout={PATIENCE}s")
        eventually(lambda: self._terminating(namespace), [], timeout=PATIENCE)

    def pods(self, namespace, *flags):
        return self.get("pods", f"--namespace={namespace}", *flags)["items"]

    def replicas(self):
        return self.pods(NAMESPACE, "--selector=app.kubernetes.io/name=nodeward")

    def hold_pods(self):
        return self.pods(NAMESPACE, "--selector=app.kubernetes.io/name=nodeward-hold")

    def leader(self):
        """The Pod that holds the Lease, if any does."""
        leases = self.get("leases", f"--namespace={NAMESPACE}")["items"]
        holders = [lease["spec"].get("holderIdentity") or "" for lease in leases]
        for pod in self.replicas():
            if any(holder.startswith(pod["metadata"]["name"]) for holder in holders):
                return pod
        return None

    def diagnosis(self):
        """What to read after a failure, since the cluster is about to be deleted."""
        commands = [
            "get nodes --show-labels",
            "get pods --all-namespaces --output=wide",
            "events --all-namespaces",
            f"logs -n {NAMESPACE} -l app.kubernetes.io/name=nodeward --prefix --tail=200",
        ]
        return "\n".join(self.kubectl(*each.split(), check=False).stdout for each in commands)

    def _terminating(self, namespace):
        found = [pod["metadata"] for pod in self.pods(namespace)]
        return [each["name"] for each in found if "deletionTimestamp" in each]

    def _is_reviewed(self):
        probe = ["annotate", "service/kubernetes", "nodeward.io/probe=true", "--dry-run=server"]
        return self.kubectl(*probe, "--field-manager=nodeward-probe").stderr.count("reached") == 2


def drain_arguments(node):
    """A plain drain. Without the two flags, kubectl refuses a node with kube-proxy or nodeward."""
    return [
        "drain",
        node,
        "--ignore-daemonsets",
        "--delete-emptydir-data",
        f"--timeout={PATIENCE}s",
    ]
