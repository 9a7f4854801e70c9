"""The three things that nodeward changes in a request."""

import msgspec
from msgspec import field
from msgspec.structs import replace

from webhook._admission.review import ADMIT, Decision, Request
from webhook._engine.snapshot import Snapshot
from webhook._kube.patches import set_metadata
from webhook._model import names
from webhook._model.objects import Key, Service, Stamp
from webhook._model.resources import Json
from webhook._model.wire import NODE, SERVICE, Shape, WireService
from webhook._rules.policy import has_stale_ingress, read_policy
from webhook._rules.reasons import is_healthy
from webhook._rules.settings import RuleSettings


def reviewed_services(request: Request, wire: WireService) -> tuple[Service | None, Service]:
    """The stored Service and the requested one, both with the stamp that is stored."""
    old = SERVICE.read(request.old_object) if request.operation == "UPDATE" else None
    new = SERVICE.convert(wire)
    key = Key(new.key.namespace or request.namespace, new.key.name)
    return old, replace(new, key=key, stamp=old.stamp if old else Stamp())


def stamp_service(request: Request, snapshot: Snapshot, *, current: bool) -> Decision:
    wire = SERVICE.decode(request.object)
    old, new = reviewed_services(request, wire)
    policy = read_policy(new, snapshot.rules)
    if not policy.covered or not new.room_for_stamp:
        stamp = Stamp()
    elif current and not (old and policy.defines_same_set(read_policy(old, snapshot.rules))):
        stamp = snapshot.evaluate(new).stamp
    else:
        # Keeping what is stored leaves `kubectl diff` empty, and gives an operator that strips
        # our annotations nothing to loop over. Bringing it up to date is the controller's job.
        stamp = new.stamp
    patch = set_metadata("annotations", wire.metadata.annotations, stamp.annotations())
    if patch and old and any(stamp) and stamp == old.stamp:
        patch += _restore_ownership(request)
    return Decision(patch=patch)


class _Ownership(Shape):
    managed_fields: list[Json] = field(default_factory=list)


class _Owned(Shape):
    metadata: _Ownership


def _restore_ownership(request: Request) -> list[Json]:
    """Dropping our annotations has dropped our managedFields entry, which alone makes a write."""
    old, new = (
        msgspec.json.decode(raw, type=_Owned).metadata.managed_fields
        for raw in (request.old_object, request.object)
    )
    if new != old and new == [entry for entry in old if entry.get("manager") != names.NAME]:
        return [{"op": "add", "path": "/metadata/managedFields", "value": old}]
    return []


def strip_stale_ingress(request: Request, rules: RuleSettings) -> Decision:
    """Only here can a webhook touch `status`: on the main resource such a patch is discarded."""
    # A status write cannot change the spec, so the stored type is the one that counts.
    stored = SERVICE.read(request.old_object)
    written = replace(stored, ingress=SERVICE.read(request.object).ingress)
    if not has_stale_ingress(written, read_policy(stored, rules)):
        return ADMIT
    return Decision(
        patch=[{"op": "remove", "path": "/status/loadBalancer/ingress"}],
        warnings=[
            f"Service {stored.key} is of type {stored.type}:"
            " its status.loadBalancer.ingress is removed"
        ],
    )


def gate_node(request: Request, rules: RuleSettings) -> Decision:
    """Label an unhealthy node in its CREATE, so that no cloud controller ever sees it without."""
    node = NODE.read(request.object)
    if names.EXCLUDE_LABEL in node.labels or is_healthy(node, rules):
        return ADMIT
    return Decision(
        patch=set_metadata("labels", node.labels, {names.EXCLUDE_LABEL: names.GATE_VALUE})
    )
