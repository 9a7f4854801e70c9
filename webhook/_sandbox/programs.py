"""Finding or fetching the programs of a control plane."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from webhook._model.errors import NodewardError
from webhook._rules.text import quoted

DEFAULT_VERSION = "1.34"
_OLDEST = (1, 21)  # the first with EndpointSlice v1
_NEEDED = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


def parse_version(text: str) -> str:
    match = re.fullmatch(r"v?(([0-9]+)\.([0-9]+)(\.[0-9]+)?)", text)
    if match is None:
        raise ValueError(f"{quoted(text)} is not a version such as 1.34 or 1.22.4")
    if (int(match[2]), int(match[3])) < _OLDEST:
        raise ValueError("nodeward needs Kubernetes 1.21 or later")
    return match[1]


def control_plane_programs(version: str | None) -> Path:
    """A folder with etcd, kube-apiserver, kube-controller-manager and kubectl."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).absolute()
        complete = all(os.access(folder / name, os.X_OK) for name in _NEEDED)
        if complete and (version is None or _is_version(folder, version)):
            return folder
    version = version or DEFAULT_VERSION
    specs = [f"kubernetes-server ={version}", f"kubernetes-client ={version}", "etcd"]
    return fetch(f"kubernetes-{version}", specs)


def fetch(name: str, specs: Sequence[str]) -> Path:
    """The `bin` folder of these conda-forge packages, in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nodeward"
    prefix = cache / name
    finished = prefix / ".finished"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted fetch left
                print(f"Fetching {name} from conda-forge into {prefix}", file=sys.stderr)
                asyncio.run(_install(name, specs, prefix))
                finished.touch()
    except OSError as error:
        raise NodewardError(f"cannot write to {cache}: {error.strerror}") from None
    return prefix / "bin"


async def _install(name: str, specs: Sequence[str], prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise NodewardError(
            "fetching a control plane needs the sandbox extra: pip install '.[sandbox]' in a"
            f" checkout, or set KUBEBUILDER_ASSETS to a folder with {', '.join(_NEEDED)}"
        ) from None
    try:
        here = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=here)
        await rattler.install(records, prefix, show_progress=True)
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())[:300]
        raise NodewardError(f"cannot fetch {name} from conda-forge: {cause}") from None


def _is_version(folder: Path, version: str) -> bool:
    said = subprocess.run([folder / "kube-apiserver", "--version"], capture_output=True, text=True)
    return re.search(rf"v{re.escape(version)}\b", said.stdout) is not None
