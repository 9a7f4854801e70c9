"""What must be true before a server starts, so that a mistake costs one clear line."""

from collections.abc import Iterator

from webhook._kube.access import Need, require_access
from webhook._kube.client import Client
from webhook._kube.errors import ApiError, NotFoundError
from webhook._model import names, resources
from webhook._model.errors import NodewardError
from webhook._server.settings import Settings


async def check_cluster(client: Client, settings: Settings) -> None:
    await require_access(client, _needs(settings))
    try:
        await client.request("GET", f"/apis/{resources.ENDPOINT_SLICES.api_version}")
    except NotFoundError:
        raise NodewardError(
            "the cluster has no EndpointSlice v1: nodeward needs Kubernetes 1.21"
        ) from None
    try:
        await client.request("GET", resources.NAMESPACES.path(name=settings.namespace))
    except NotFoundError:
        raise NodewardError(
            f"namespace {settings.namespace} does not exist: run `nodeward register` first"
        ) from None
    except ApiError:
        pass  # the ServiceAccount may not ask, and would not exist without its namespace


def _needs(settings: Settings) -> Iterator[Need]:
    namespace = settings.namespace
    yield Need("list watch", resources.NODES)
    yield Need("list watch patch", resources.SERVICES)
    yield Need("patch", resources.SERVICES, subresource="status")
    yield Need("list watch", resources.ENDPOINT_SLICES)
    yield Need("create", resources.EVENTS)

    ours = [(resources.LEASES, names.NAME)]
    if not settings.cert_dir:
        ours.append((resources.SECRETS, names.TLS_SECRET))
    if settings.enforce:
        ours.append((resources.CONFIG_MAPS, names.RESERVATIONS_CONFIG_MAP))
        yield Need("get", resources.NODES)
    for resource, name in ours:
        yield Need("create", resource, namespace)
        yield Need("get update", resource, namespace, name)

    if not settings.no_inject_ca:
        for resource in resources.WEBHOOK_CONFIGURATIONS:
            yield Need("get patch", resource, name=names.NAME)
    if settings.gate_joining_nodes:
        yield Need("patch", resources.NODES)
    if settings.dns.domains:
        yield Need("list watch create patch delete", resources.DNS_ENDPOINTS)
    if not settings.no_node_verdicts:
        yield Need("list watch create patch delete", resources.NODE_ELIGIBILITIES)
