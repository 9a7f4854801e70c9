"""What the preStop sleep and the health port do on API servers that are too old for them."""

import asyncio
import json

import pytest

from tests.support.contexts import context_of, on_virtual_time, respond, reviewer_of
from tests.support.objects import snapshot_of
from tests.support.reviews import review
from webhook._features.health_port import HealthPort
from webhook._kube.client import Reply


class Server:
    def __init__(self, version):
        self.version, self.writes = version, []

    async def request(self, method, path, *_, **__):
        if method != "GET":
            self.writes.append((method, path))
        return Reply(json.dumps({"gitVersion": self.version, "metadata": {}}).encode(), [])

    async def find(self, path, **_):
        return None


@pytest.mark.parametrize(("version", "patched"), [("v1.29.9-eks-1", False), ("v1.30.0", True)])
@on_virtual_time
async def test_the_sleep_is_sent_from_1_30(version, patched):
    container = {"name": "c", "ports": [{"containerPort": 80}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "shop"}}
    context = context_of(snapshot_of(), "--protect-pods", client=Server(version))
    body = review("CREATE", pod | {"spec": {"containers": [container]}})
    assert ("patch" in await respond(reviewer_of(context), body, "mutate")) == patched


@pytest.mark.parametrize(("version", "created"), [("v1.21.14", False), ("v1.22.0", True)])
@on_virtual_time
async def test_no_service_is_made_where_a_cloud_would_claim_it(version, created):
    server = Server(version)
    context = context_of(snapshot_of(), "--health-check-node-port=30056", client=server)
    [controller] = HealthPort(context).controllers()
    running = asyncio.create_task(controller.run())
    await asyncio.sleep(1)
    running.cancel()
    assert server.writes == [("POST", "/api/v1/namespaces/nodeward-system/services")] * created
