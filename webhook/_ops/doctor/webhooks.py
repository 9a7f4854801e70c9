"""Whether the webhooks are registered, and whether the API server really calls them."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from webhook._admission.reviewer import Phase
from webhook._engine.snapshot import Snapshot
from webhook._features.probe import probe_node, probe_services
from webhook._kube.client import Client
from webhook._kube.errors import KubeError
from webhook._kube.published import Published
from webhook._model import names
from webhook._model.objects import Key
from webhook._model.resources import WEBHOOK_CONFIGURATIONS
from webhook._ops.doctor.check import Check, Status, unknown
from webhook._rules.text import counted
from webhook._tls.trust import Authorities, Registration

_MUTATING, _VALIDATING = (resource.kind for resource in WEBHOOK_CONFIGURATIONS)
_KINDS: Mapping[str, str] = {Phase.MUTATE: _MUTATING, Phase.VALIDATE: _VALIDATING}
_APPLY_AGAIN = (
    "Apply nodeward's manifests again with `helm upgrade` or `kubectl apply -k`, or for a server"
    " outside the cluster with `nodeward register`."
)


class Webhook(NamedTuple):
    kind: str  # of its configuration
    name: str

    def __str__(self) -> str:
        return f"{self.name} ({'mutating' if self.kind == _MUTATING else 'validating'})"


class Destination(NamedTuple):
    """Where the API server sends reviews."""

    host: str
    port: int
    service: Key | None  # None for a URL


class Calls(NamedTuple):
    """Whether each webhook that could be probed was called, and why any other was not probed."""

    reached: Mapping[Webhook, bool]
    obstacle: str = ""


_NODE_WEBHOOK = Webhook(_VALIDATING, "nodes.nodeward.io")


def bundles(registrations: Sequence[Registration]) -> dict[Webhook, Authorities]:
    return {
        Webhook(each.resource.kind, hook["name"]): bundle
        for each in registrations
        for hook, bundle in zip(each.hooks, each.bundles, strict=True)
    }


def destination(registrations: Sequence[Registration]) -> Destination | None:
    for config in (hook["clientConfig"] for each in registrations for hook in each.hooks):
        if service := config.get("service"):
            key = Key(service["namespace"], service["name"])
            return Destination(f"{key.name}.{key.namespace}.svc", service.get("port", 443), key)
        url = urlsplit(config["url"])
        return Destination(url.hostname or "", url.port or 443, None)
    return None


def check_registered(registrations: Sequence[Registration], published: Published | None) -> Check:
    kinds = {each.resource.kind for each in registrations}
    if missing := [kind for kind in _KINDS.values() if kind not in kinds]:
        detail = " and ".join(f"the {kind} {names.NAME} is missing" for kind in missing)
        return Check(Status.FAILED, detail, _APPLY_AGAIN)
    present = bundles(registrations)
    needed = [*(Webhook(kind, "services.nodeward.io") for kind in _KINDS.values()), _NODE_WEBHOOK]
    if published and published.gate_joining_nodes:
        needed.append(Webhook(_MUTATING, "nodes.nodeward.io"))
    if published and published.guard_drains:
        needed.append(Webhook(_VALIDATING, "evictions.nodeward.io"))
    if absent := [each for each in needed if each not in present]:
        detail = f"the server's settings need {_listed(absent)}, which the cluster lacks"
        remedy = f"{_APPLY_AGAIN} Turn the same features on there as in the server."
        return Check(Status.FAILED, detail, remedy)
    return Check(Status.OK, f"{counted(len(present), 'webhook')}, in both configurations")


async def probe(client: Client, snapshot: Snapshot, namespace: str) -> Calls:
    reached: dict[Webhook, bool] = {}
    try:
        services = snapshot.services or [Key("default", "kubernetes")]
        for phase, called in (await probe_services(client, services, namespace)).items():
            reached[Webhook(_KINDS[phase], "services.nodeward.io")] = called
        if snapshot.nodes:
            reached[_NODE_WEBHOOK] = await probe_node(client, min(snapshot.nodes))
    except KubeError as error:
        return Calls(reached, f"a dry-run patch failed: {error}")
    return Calls(reached, "" if reached else "there is no Node or Service to try a dry run on")


def check_called(calls: Calls, causes: Mapping[str, Check]) -> Check:
    """`causes` are the checks whose failure would be enough to explain a missed call."""
    if missed := [webhook for webhook, called in calls.reached.items() if not called]:
        if failed := [name for name, check in causes.items() if check.failed]:
            remedy = f"Repair what the {failed[0]} check names first."
        else:
            remedy = (
                "The usual cause is a firewall or NetworkPolicy between the API server and the"
                " webhook's port: open it, or set the chart's ports.webhook or hostNetwork."
                " Otherwise look for an edited selector in the webhook configurations, or a"
                " --client-ca-file that the API server has no certificate for."
            )
        return Check(Status.FAILED, f"the API server does not call {_listed(missed)}", remedy)
    if calls.obstacle:
        return unknown(calls.obstacle)
    return Check(Status.OK, f"{counted(len(calls.reached), 'webhook')} answered a dry run")


def _listed(webhooks: Collection[Webhook]) -> str:
    return ", ".join(map(str, webhooks))
