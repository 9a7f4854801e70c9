"""Whether a replica leads."""

import asyncio

from webhook._kube.client import Client
from webhook._kube.errors import KubeError
from webhook._kube.lease import RETRY_PERIOD
from webhook._model import names
from webhook._model.resources import LEASES, Json
from webhook._ops.doctor.check import Check, Status, logs_command, unknown
from webhook._rules.text import one_line, quoted

_PATIENCE = 3 * RETRY_PERIOD  # long enough for a leader to miss one renewal and make the next
_POLL_PERIOD = RETRY_PERIOD / 8


async def check_leader(client: Client, namespace: str) -> Check:
    """Waits to see a renewal. A dead server leaves its Lease held, and its clock is not ours."""

    async def read() -> list[Json]:
        paths = (LEASES.path(namespace, name) for name in (names.NAME, names.DRY_RUN_LEASE))
        return [(await client.find(path) or {}).get("spec") or {} for path in paths]

    try:
        first, first_dry = record, dry = await read()
        for _ in range(round(_PATIENCE / _POLL_PERIOD)):
            await asyncio.sleep(_POLL_PERIOD)
            record, dry = await read()
            if record != first and (holder := record.get("holderIdentity")):
                return Check(Status.OK, f"{quoted(holder, 128)} holds the Lease, and renews it")
    except KubeError as error:
        return unknown(error)
    if dry != first_dry and dry.get("holderIdentity"):
        return Check(
            Status.WARNING,
            "only a server with --dry-run leads, so nothing is written or denied",
            "Remove --dry-run when you are ready.",
        )
    return Check(
        Status.FAILED,
        f"no leader: {_why_none(record, namespace)}",
        "Until one leads, hashes, Events, DNS records and node labels are not kept up. A replica"
        " leads only while its watches work, so if one is running, read its log:"
        f" {logs_command(namespace)}",
    )


def _why_none(record: Json, namespace: str) -> str:
    if holder := record.get("holderIdentity"):
        last = one_line(str(record.get("renewTime")), 40)
        return f"{quoted(holder, 128)} has not renewed the Lease since {last}"
    return f"nobody holds the Lease {namespace}/{names.NAME}"
