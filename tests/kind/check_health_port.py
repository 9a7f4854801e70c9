"""The health port, as kube-proxy answers it."""

import http.client

import pytest

from tests.support.kind import NAMESPACE, PATIENCE
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)  # It may be the first to wait for the image and the cluster.

PORT = 30056


def answers(kind):
    found = []
    for name in kind.workers:
        addresses = kind.get("node", name)["status"]["addresses"]
        [address] = [each["address"] for each in addresses if each["type"] == "InternalIP"]
        connection = http.client.HTTPConnection(address, PORT, timeout=2)
        try:
            connection.request("GET", "/healthz")
            found.append(connection.getresponse().status)
        except OSError:
            found.append(None)
        finally:
            connection.close()
    return found


def test_its_answers_stand_until_nodeward_uninstall(bare):
    bare.install(f"guard.healthCheckNodePort={PORT}")
    bare.nodeward("exclude", bare.workers[0], "--force", "--traffic-delay=0s")
    eventually(lambda: answers(bare), [503, 200, 200], timeout=PATIENCE)

    bare.helm("uninstall", "nodeward")
    eventually(lambda: bare.pods(NAMESPACE), [], timeout=PATIENCE)
    assert answers(bare) == [503, 200, 200]

    assert f"closes port {PORT}" in bare.nodeward("uninstall").stdout
    eventually(lambda: answers(bare), [None] * 3, timeout=PATIENCE)
