"""The programs that tests need beside a control plane."""

import shutil
import subprocess
from pathlib import Path

from webhook._sandbox.programs import fetch

ROOT = Path(__file__).parents[2]
CHART = ROOT / "manifests/chart"

_PACKAGES = {
    "helm": "kubernetes-helm =4",
    "kustomize": "kustomize =5",
    "actionlint": "actionlint",
    "kind": "kubernetes-kind",
    "jq": "jq",
}


def tool(name):
    return str(fetch(name, [_PACKAGES[name]]) / name)


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def docker_works():
    docker = shutil.which("docker")
    return docker and subprocess.run([docker, "info"], capture_output=True).returncode == 0


def helm_template(*flags, namespace="nodeward-system", version="1.28.0"):
    fixed = [f"--namespace={namespace}", f"--kube-version={version}"]
    return output_of(tool("helm"), "template", "nodeward", CHART, *fixed, *flags)
