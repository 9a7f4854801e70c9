"""The alerts and the dashboard ask only for what a server exposes."""

import re

import pytest

from tests.support.objects import node, service
from tests.support.tools import CHART


@pytest.mark.parametrize("file", ["alerts.yaml", "dashboard.json"])
def test_every_metric_that_is_used_exists(cluster, file):
    server = cluster.shared()
    cluster.given(node("n1"), service("web"))
    scrape = server.get("/metrics", "metrics")[1]
    exposed = {
        f"{name}_bucket" if kind == "histogram" else name
        for name, kind in re.findall(r"# TYPE (nodeward_\w+) (\w+)", scrape)
    }
    used = set(re.findall(r"nodeward_\w+", (CHART / file).read_text()))
    assert "nodeward_service_serving_nodes" in used
    assert used - exposed == set()
    for name in used:
        if name.startswith("nodeward_service_"):
            assert re.search(rf'(?m)^{name}{{.*service_namespace="shop"', scrape), name
