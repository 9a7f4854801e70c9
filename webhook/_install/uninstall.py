"""Taking out of a cluster what nodeward put into it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from webhook._install.register import shipped
from webhook._kube.client import JSON_PATCH, MERGE_PATCH, Client, Query
from webhook._kube.errors import ApiError, NotFoundError
from webhook._kube.lease import LEASE_DURATION
from webhook._kube.listing import items
from webhook._kube.patches import release_from_gate
from webhook._model import names, resources
from webhook._model.decoding import decoder
from webhook._model.errors import NodewardError
from webhook._model.objects import Key, Stamp
from webhook._model.resources import Resource
from webhook._model.wire import Metadata, WireObject
from webhook._rules.text import quoted

_IN_FLIGHT = 8
_OURS = f"{names.MANAGED_BY_LABEL}={names.NAME}"
_decode = decoder(WireObject)


@dataclass
class Leftovers:
    dns_endpoints: list[Key] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class Uninstaller:
    def __init__(
        self, client: Client, namespace: str, *, dry_run: bool, report: Callable[[str], None]
    ) -> None:
        self._client, self._namespace = client, namespace
        self._dry_run, self._report = dry_run, report
        self._left = Leftovers()

    async def run(self, *, dns: bool) -> Leftovers:
        await self._refuse_if_running()
        # First, or a replica that is still up would put the annotations back.
        for resource in resources.WEBHOOK_CONFIGURATIONS:
            await self._delete(resource, Key("", names.NAME))
        await self._unstamp_services()
        await self._release_nodes()
        for endpoint in [each async for each in self._list(resources.DNS_ENDPOINTS, _OURS)]:
            if dns:
                await self._delete(resources.DNS_ENDPOINTS, endpoint.key)
            else:
                self._left.dns_endpoints.append(endpoint.key)
        verdicts = resources.NODE_ELIGIBILITIES
        await self._delete(resources.CRDS, Key("", f"{verdicts.plural}.{verdicts.group}"))
        for resource, name in (
            (resources.SECRETS, names.TLS_SECRET),
            (resources.CONFIG_MAPS, names.RESERVATIONS_CONFIG_MAP),
            (resources.LEASES, names.NAME),
        ):
            await self._delete(resource, Key(self._namespace, name))
        for resource, manifest in shipped(self._namespace):
            if resource in (resources.SERVICE_ACCOUNTS, *resources.RBAC):
                key = Key(manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"])
                await self._delete(resource, key, only_if_registered=True)
        return self._left

    async def _refuse_if_running(self) -> None:
        lease = await self._client.find(resources.LEASES.path(self._namespace, names.NAME))
        record = (lease or {}).get("spec", {})
        if not record.get("holderIdentity") or not record.get("renewTime"):
            return
        age = (datetime.now(UTC) - datetime.fromisoformat(record["renewTime"])).total_seconds()
        if (remaining := record.get("leaseDurationSeconds", LEASE_DURATION) - age) > 0:
            raise NodewardError(
                f"server {quoted(record['holderIdentity'], 80)} holds the Lease"
                f" {self._namespace}/{names.NAME}. Stop it first: `helm uninstall`,"
                " `kubectl delete -k`, or end `nodeward serve`."
                f" If it was killed, the Lease runs out in {remaining:.0f}s"
            )

    async def _unstamp_services(self) -> None:
        stamp = Stamp().annotations()
        stamped = [
            each.key
            async for each in self._list(resources.SERVICES)
            if stamp.keys() & (each.annotations or {}).keys()
        ]
        remaining = iter(stamped)

        async def work() -> None:
            for key in remaining:
                patch = {"metadata": {"annotations": stamp}}
                await self._patch(
                    resources.SERVICES, key, patch, MERGE_PATCH, "annotations removed"
                )

        await asyncio.gather(*(work() for _ in range(_IN_FLIGHT)))

    async def _release_nodes(self) -> None:
        gated = f"{names.EXCLUDE_LABEL}={names.GATE_VALUE}"
        for node in [each async for each in self._list(resources.NODES, gated)]:
            patch = release_from_gate(node.uid)
            await self._patch(resources.NODES, node.key, patch, JSON_PATCH, "gate label removed")

    async def _list(self, resource: Resource, selector: str = "") -> AsyncIterator[Metadata]:
        query: Query = {"labelSelector": selector} if selector else {}
        with contextlib.suppress(NotFoundError):  # no such CRD
            async for item in items(self._client, resource.path(), query):
                yield _decode(item).metadata

    async def _patch(
        self, resource: Resource, key: Key, patch: object, content_type: str, outcome: str
    ) -> None:
        try:
            if not self._dry_run:
                path = resource.path(*key)
                await self._client.request("PATCH", path, patch, content_type=content_type)
            self._done(resource, key, outcome)
        except NotFoundError:
            pass
        except ApiError as error:  # one object behind a policy must not stop the rest
            self._left.failures.append(f"{resource.kind.lower()} {key}: {error}")

    async def _delete(
        self, resource: Resource, key: Key, *, only_if_registered: bool = False
    ) -> None:
        found = await self._client.find(resource.path(*key))
        if found is None or found["metadata"].get("deletionTimestamp"):
            return
        manager = found["metadata"].get("labels", {}).get(names.MANAGED_BY_LABEL)
        if only_if_registered and manager != names.NAME:
            return
        if not self._dry_run:
            with contextlib.suppress(NotFoundError):
                await self._client.request("DELETE", resource.path(*key))
        self._done(resource, key, "deleted")

    def _done(self, resource: Resource, key: Key, outcome: str) -> None:
        self._report(f"{resource.kind.lower()} {key} {outcome}{' (dry run)' * self._dry_run}")
