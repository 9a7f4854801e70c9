"""`make kind-test`: the e2e tests on a three-node kind cluster, with the image and manifests."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.tools import ROOT, docker_works, tool
from webhook._sandbox.process import wait_for
from webhook._sandbox.programs import control_plane_programs

_NODES = """
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes: [{role: control-plane}, {role: worker}, {role: worker}]
"""
_OVERLAY = """
resources: [base]
images: [{name: nodeward, newTag: kind-test}]
"""
_IMAGE = "nodeward:kind-test"


def main():
    if not docker_works():
        sys.exit("make kind-test needs a running Docker engine, and none answers here")
    kind, name = tool("kind"), f"--name=nodeward-{secrets.token_hex(3)}"
    with tempfile.TemporaryDirectory(prefix="nodeward-kind-") as scratch:
        folder = Path(scratch)
        kubeconfig = str(folder / "kubeconfig")
        path = f"{control_plane_programs(None)}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"KUBECONFIG": kubeconfig, "E2E_KUBECONFIG": kubeconfig, "PATH": path}

        def run(*command, **options):
            return subprocess.run(command, env=env, cwd=ROOT, check=True, text=True, **options)

        def is_reviewed():
            command = ["kubectl", "annotate", "service/kubernetes", "nodeward.io/probe=true"]
            probe = run(
                *command, "--dry-run=server", "--field-manager=nodeward-probe", capture_output=True
            )
            return probe.stderr.count("reached") == 2

        shutil.copytree(ROOT / "manifests/base", folder / "base")
        (folder / "kustomization.yaml").write_text(_OVERLAY)
        run("docker", "build", "--tag", _IMAGE, ".")
        try:
            run(kind, "create", "cluster", name, "--config=-", "--wait=5m", input=_NODES)
            run(kind, "load", "docker-image", name, _IMAGE)
            run("kubectl", "wait", "nodes", "--all", "--for=condition=Ready", "--timeout=5m")
            run("kubectl", "apply", "-k", scratch)
            run(
                "kubectl",
                "-n",
                "nodeward-system",
                "rollout",
                "status",
                "deployment/nodeward",
                "--timeout=5m",
            )
            wait_for("the API server to call nodeward", is_reviewed)
            run(sys.executable, "-m", "pytest", "-m", "e2e")
        finally:
            run(kind, "delete", "cluster", name)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"failed: {' '.join(error.cmd)}")
