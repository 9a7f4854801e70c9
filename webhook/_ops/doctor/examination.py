"""Runs every check. One that cannot be made is unknown, and does not stop the others."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from webhook._engine.snapshot import Snapshot
from webhook._kube.client import Client
from webhook._kube.errors import ApiError, KubeError
from webhook._kube.listing import fill
from webhook._kube.published import Published, installed_namespace, read_published
from webhook._kube.timing import Clock
from webhook._model import names
from webhook._model.errors import NodewardError
from webhook._ops.doctor import server, webhooks
from webhook._ops.doctor.check import Check, Status, logs_command, unknown
from webhook._ops.doctor.leader import check_leader
from webhook._ops.doctor.nodes import NodeState, NotableNode, notable
from webhook._rules.settings import RuleSettings
from webhook._rules.text import counted, first_few, quoted
from webhook._tls.trust import Trust


@dataclass(frozen=True)
class Report:
    namespace: str
    published: Published | None
    why_unpublished: str
    checks: Mapping[str, Check]
    nodes: Sequence[NotableNode]

    @property
    def working(self) -> bool | None:
        """None if nothing has failed, but not everything could be checked."""
        found = {check.status for check in self.checks.values()}
        return False if Status.FAILED in found else None if Status.UNKNOWN in found else True


async def examine(client: Client, clock: Clock, namespace: str | None) -> Report:
    """Raises if the cluster cannot be reached, since that says nothing about nodeward."""
    registered = None
    try:
        registrations = await Trust(client, overlap=0).read()
        namespace = _agreed_namespace(namespace, await installed_namespace(client))
    except ApiError as error:
        registrations, registered = [], unknown(error)
    namespace = namespace or names.NAMESPACE
    try:
        published, why_unpublished = await read_published(client, namespace), "none published"
    except KubeError as error:
        published, why_unpublished = None, str(error)

    snapshot, hashes = Snapshot(published.rules if published else RuleSettings()), None
    try:
        await fill(snapshot, client, "")
    except KubeError as error:
        hashes = unknown(error)
    destination = webhooks.destination(registrations)
    calls, sighting, leader = await asyncio.gather(
        webhooks.probe(client, snapshot, namespace),
        server.look(client, destination, namespace),
        check_leader(client, namespace),
    )

    now = clock.unix()
    checks = {
        "registered": registered or webhooks.check_registered(registrations, published),
        "server": server.check_server(sighting, calls, leader, namespace),
        "certificate": server.check_certificate(
            sighting,
            calls,
            webhooks.bundles(registrations),
            destination,
            namespace,
            datetime.fromtimestamp(now, UTC),
        ),
    }
    checks["called"] = webhooks.check_called(calls, causes=checks)
    checks["leader"] = leader
    checks["hashes"] = hashes or _check_hashes(snapshot, leader, namespace)

    guarding = published and published.guard_drains and not published.dry_run
    guard = published if guarding and not checks["called"].failed else None
    nodes = [each for node in snapshot.nodes.values() for each in notable(node, guard, now)]
    nodes.sort(key=lambda each: (list(NodeState).index(each.state), each.name))
    return Report(namespace, published, why_unpublished, checks, nodes)


def _agreed_namespace(given: str | None, installed: str | None) -> str | None:
    """A slip in -n must not read as a server that is down."""
    if given and installed and given != installed:
        raise NodewardError(
            f"nodeward is installed in the namespace {quoted(installed, 63)}, not in {given}:"
            " leave out -n"
        )
    return given or installed


def _check_hashes(snapshot: Snapshot, leader: Check, namespace: str) -> Check:
    """Never a failure: a server that works also lags, on purpose, and we cannot tell how long."""
    current = {
        key: view.service.stamp.hash == hashed.hash
        for key, view in snapshot.services.items()
        if (hashed := view.hashed) is not None
    }
    total = counted(len(current), "Service")
    if stale := sorted(key for key, matches in current.items() if not matches):
        listed = first_few(map(str, stale), len(stale), 100)
        remedy = (
            "A write may be waiting for --not-ready-grace, or for --load-balancer-interval, at"
            " which LoadBalancers also get their first hash, one by one. If the number does not"
            f' fall, look for "write failed": {logs_command(namespace)}'
        )
        detail = f"stale or missing on {len(stale)} of {total}: {listed}"
        return Check(Status.WARNING, detail, None if leader.failed else remedy)
    if leader.failed:
        return Check(Status.WARNING, f"right on {total} for now, but nobody keeps them so")
    return Check(Status.OK, f"current on {total}")
