"""Only kubectl, on the nodes that exist. No status is forged: live state says what to expect."""

import hashlib
import json
import secrets
import subprocess

import pytest

from tests.support.objects import COUNT, EXCLUDE, HASH, service
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e


class Kubectl:
    def __init__(self, environment):
        self._environment = environment
        self.namespace = f"e2e-{secrets.token_hex(4)}"

    def __call__(self, *arguments, stdin=""):
        command = ["kubectl", *arguments, f"--namespace={self.namespace}"]
        result = subprocess.run(
            command, input=stdin, env=self._environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result

    def get(self, *what):
        return json.loads(self("get", *what, "-o", "json").stdout)

    def create(self, kind="NodePort", **annotations):
        manifest = service("web", kind, namespace=self.namespace, **annotations)
        return self("create", "-f", "-", stdin=json.dumps(manifest))

    def stamp(self):
        annotations = self.get("service", "web")["metadata"].get("annotations", {})
        return annotations.get(HASH), annotations.get(COUNT)

    def healthy_nodes(self):
        """Each one's line of the hash, by name."""
        lines = {}
        for node in self.get("nodes", "-l", f"!{EXCLUDE}")["items"]:
            name, status = node["metadata"]["name"], node["status"]
            if {"type": "Ready", "status": "True"} in [
                {k: c[k] for k in ("type", "status")} for c in status["conditions"]
            ]:
                found = {a["address"] for a in status["addresses"] if a["type"].endswith("IP")}
                lines[name] = f"{name} {','.join(sorted(found))}\n"
        return lines


def stamp_for(lines):
    text = "".join(line for _, line in sorted(lines.items()))
    return "v1:" + hashlib.sha256(text.encode()).hexdigest()[:16], str(len(lines))


@pytest.fixture
def kubectl(environment):
    kubectl = Kubectl(environment)
    kubectl("create", "namespace", kubectl.namespace)
    yield kubectl
    kubectl("delete", "services", "--all")
    kubectl("delete", "namespace", kubectl.namespace, "--wait=false")


@pytest.mark.parametrize(
    ("change", "undo"),
    [
        ("cordon {}", "uncordon {}"),
        (
            "taint node {} karpenter.sh/disrupted:NoSchedule",
            "taint node {} karpenter.sh/disrupted-",
        ),
        (f"label node {{}} {EXCLUDE}=true", f"label node {{}} {EXCLUDE}-"),
    ],
    ids=["cordon", "taint", "label"],
)
def test_a_node_change_warns_and_moves_the_hash(kubectl, change, undo):
    nodes = kubectl.healthy_nodes()
    target = max(nodes)
    kubectl.create()
    eventually(kubectl.stamp, stamp_for(nodes))
    try:
        warned = kubectl(*change.format(target).split()).stderr
        # A cordon gets the shorter line only if no other Service of the cluster is at risk.
        news = ("leaves the eligible nodes", *["still takes traffic"] * change.startswith("cordon"))
        assert any(f'node "{target}" {each}' in warned for each in news), warned
        eventually(kubectl.stamp, stamp_for({k: v for k, v in nodes.items() if k != target}))
        eventually(lambda: kubectl.get("nodeeligibility", target)["status"]["eligible"] is False)
    finally:
        kubectl(*undo.format(target).split())
    eventually(kubectl.stamp, stamp_for(nodes))


def test_a_dry_run_warns_of_a_services_last_node(kubectl):
    name, line = min(kubectl.healthy_nodes().items())
    kubectl.create(node_selector=f"kubernetes.io/hostname={name}")
    expected = (
        f'Service {kubectl.namespace}/web would have no eligible nodes: node "{name}" is cordoned'
    )
    eventually(lambda: expected in kubectl("cordon", name, "--dry-run=server").stderr)
    assert kubectl.stamp() == stamp_for({name: line})


def test_a_service_that_leaves_load_balancer_loses_our_annotations(kubectl):
    kubectl.create("LoadBalancer")
    eventually(kubectl.stamp, stamp_for(kubectl.healthy_nodes()))
    kubectl("patch", "service", "web", "-p", '{"spec":{"type":"ClusterIP"}}')
    assert kubectl.stamp() == (None, None)
