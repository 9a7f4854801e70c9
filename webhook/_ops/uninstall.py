"""Taking out of a cluster what nodeward put into it."""

import asyncio

from webhook._features.catalog import FEATURES
from webhook._kube.client import Client
from webhook._kube.lease import LEASE_DURATION, RETRY_PERIOD
from webhook._kube.published import installed_namespace
from webhook._kube.timing import Clock
from webhook._model import names, resources
from webhook._model.errors import NodewardError
from webhook._model.objects import Key
from webhook._model.resources import Json
from webhook._model.times import parse_time
from webhook._ops.register import shipped
from webhook._rules.text import quoted
from webhook._runtime.cleanup import Cleaner

_LEASES = (names.NAME, names.DRY_RUN_LEASE)


async def uninstall(cleaner: Cleaner, clock: Clock) -> None:
    namespace = cleaner.namespace
    await _refuse_if_elsewhere(cleaner.client, namespace)
    if not cleaner.dry_run:
        for lease in _LEASES:
            await _refuse_if_running(cleaner, clock, Key(namespace, lease))
    # First, or a replica that is still up would put the annotations back.
    for resource in resources.WEBHOOK_CONFIGURATIONS:
        await cleaner.delete(resource, Key("", names.NAME))
    for feature in FEATURES:
        await feature.clean_up(cleaner)
    await cleaner.delete(resources.SECRETS, Key(namespace, names.TLS_SECRET))
    for lease in _LEASES:
        await cleaner.delete(resources.LEASES, Key(namespace, lease))
    for resource, manifest in shipped(namespace, guard=True):
        if resource in (resources.SERVICE_ACCOUNTS, *resources.RBAC):
            key = Key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])
            await cleaner.delete(resource, key, only_if_ours=True)  # and not Helm's


async def _refuse_if_elsewhere(client: Client, namespace: str) -> None:
    actual = await installed_namespace(client)
    if actual not in (None, namespace):
        raise NodewardError(
            f"nodeward is installed in the namespace {quoted(actual or '', 63)},"
            f" not in {namespace}: pass that to -n"
        )


async def _refuse_if_running(cleaner: Cleaner, clock: Clock, lease: Key) -> None:
    """`helm uninstall` takes the leader's rights before it stops, so its Lease is left held.

    A Lease that is held therefore proves nothing. Only a renewal shows a server at work.
    """

    async def read() -> Json:
        return (await cleaner.client.find(resources.LEASES.path(*lease)) or {}).get("spec") or {}

    first = await read()
    renewed = parse_time(first.get("renewTime") or "")
    if not first.get("holderIdentity") or renewed is None:
        return
    duration = min(first.get("leaseDurationSeconds") or LEASE_DURATION, LEASE_DURATION)
    # A server's clock may be ahead of ours, so never wait for longer than the Lease lasts.
    until = clock.monotonic() + min(renewed + duration - clock.unix(), duration)
    while clock.monotonic() < until:
        await asyncio.sleep(RETRY_PERIOD / 4)
        if not (record := await read()).get("holderIdentity"):
            return
        if record != first:
            raise NodewardError(
                f"server {quoted(record['holderIdentity'], 80)} holds the Lease {lease}."
                " Stop it first: `helm uninstall`, `kubectl delete -k`, or end `nodeward serve`"
            )
