"""The programs that tests need beside a control plane."""

import json
import shutil
import subprocess
from pathlib import Path

from webhook._sandbox.programs import fetch

ROOT = Path(__file__).parents[2]
CHART = ROOT / "manifests/chart"
COMPONENTS = sorted(path.name for path in (ROOT / "manifests/components").iterdir())

_PACKAGES = {
    "helm": "kubernetes-helm =4",
    "kustomize": "kustomize =5",
    "actionlint": "actionlint",
    "kind": "kubernetes-kind",
    "jq": "jq",
    "prometheus": "prometheus",
}


def tool(name):
    return str(fetch(name, [_PACKAGES[name]]) / name)


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def kustomize_build(folder, *components, **overlay):
    """The base and these components, under an overlay that is written to the folder."""
    (folder / "manifests").symlink_to(ROOT / "manifests")
    overlay["resources"] = ["manifests/base"]
    overlay["components"] = [f"manifests/components/{name}" for name in components]
    (folder / "kustomization.yaml").write_text(json.dumps(overlay))
    return output_of(tool("kustomize"), "build", folder)


def docker_works():
    docker = shutil.which("docker")
    return docker and subprocess.run([docker, "info"], capture_output=True).returncode == 0


def helm_template(*flags, namespace="nodeward-system", version="1.30.0"):
    fixed = [f"--namespace={namespace}", f"--kube-version={version}"]
    return output_of(tool("helm"), "template", "nodeward", CHART, *fixed, *flags)
