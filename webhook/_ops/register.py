"""Applying the shipped manifests for a server that runs outside the cluster."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from webhook._kube.client import APPLY_PATCH, Client
from webhook._model import names, resources
from webhook._model.resources import Json, Resource

_FILES = (
    "base/namespace.yaml",
    "base/rbac.yaml",
    "components/dns/rbac.yaml",  # we cannot know which flags the server will get
    "base/crd.yaml",
    "base/webhooks.yaml",
)
_KINDS = {
    resource.kind: resource
    for resource in (
        resources.NAMESPACES,
        resources.SERVICE_ACCOUNTS,
        resources.CRDS,
        *resources.RBAC,
        *resources.WEBHOOK_CONFIGURATIONS,
    )
}
_MATCH_CONDITIONS_SINCE = (1, 28)


async def register(
    client: Client, *, url: str, namespace: str, guard: bool, report: Callable[[str], None]
) -> None:
    version = (await client.request("GET", "/version")).json()["gitVersion"]
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    for resource, manifest in shipped(namespace, guard=guard):
        metadata = manifest["metadata"]
        path = resource.path(metadata.get("namespace", ""), metadata["name"])
        if resource is resources.NAMESPACES:
            # Its Pod Security label could stop other Pods in a namespace that is not ours.
            if await client.find(path):
                report(f"namespace/{namespace} unchanged")
                continue
        else:
            # This is how `uninstall` tells our RBAC from Helm's.
            metadata["labels"][names.MANAGED_BY_LABEL] = names.NAME
        for hook in manifest.get("webhooks", ()):
            route = hook["clientConfig"]["service"]["path"]
            # With no caBundle key, one that the server has injected survives the apply.
            hook["clientConfig"] = {"url": url.rstrip("/") + route}
            if release < _MATCH_CONDITIONS_SINCE:
                hook.pop("matchConditions", None)
        await client.request(
            "PATCH", path, manifest, query={"force": "true"}, content_type=APPLY_PATCH
        )
        report(f"{resource.kind.lower()}/{metadata['name']} applied")


def shipped(namespace: str, *, guard: bool) -> Iterator[tuple[Resource, Json]]:
    """What `register` applies, in order."""
    if guard:
        [guard_hooks] = _read("components/guard/webhook.yaml", namespace)
    for name in (*_FILES, *["components/guard/rbac.yaml"] * guard):
        for manifest in _read(name, namespace):
            if guard and manifest["kind"] == guard_hooks["kind"]:
                manifest["webhooks"] += guard_hooks["webhooks"]
            yield _KINDS[manifest["kind"]], manifest


def _read(name: str, namespace: str) -> list[Json]:
    package = Path(__file__).parents[1]
    # A wheel carries a copy of the manifests; an editable install reads the checkout's.
    root = (
        package / "_manifests"
        if (package / "_manifests").is_dir()
        else package.parent / "manifests"
    )
    # Quoted, or YAML would read a namespace called "123" as a number.
    text = re.sub(f'"?{names.NAMESPACE}"?', f'"{namespace}"', (root / name).read_text())
    return list(filter(None, yaml.safe_load_all(text)))
