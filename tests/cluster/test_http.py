"""What the listeners do with whatever is sent to them."""

import contextlib
import json
import re
import socket
from http.client import HTTPConnection

import pytest

from tests.support.objects import node, service
from tests.support.reviews import review
from tests.support.server import bind_flags, free_ports
from tests.support.tools import CHART, ROOT
from tests.support.waiting import eventually


@pytest.fixture
def server(cluster):
    return cluster.shared()


@pytest.mark.parametrize("route", ["/mutate", "/validate"])
def test_what_is_not_a_review_gets_a_400_that_names_the_cause(server, route):
    valid = review("CREATE", service("web"))
    cut_off_deep = json.dumps(valid).partition('"spec"')[0] + '"x":' + "[" * 50_000
    for body, cause in [
        ("", "truncated"),
        ("hello", "malformed"),
        (b'{"kind": "\xff"}', "not an AdmissionReview"),
        ("[]", "Expected `object`"),
        (json.dumps(valid | {"kind": "Pod"}), "$.kind"),
        (json.dumps(valid | {"apiVersion": "admission.k8s.io/v1beta1"}), "$.apiVersion"),
        (json.dumps(valid | {"request": {}}), "missing required field `uid`"),
        (cut_off_deep, "truncated"),
    ]:
        status, text = server.post(route, body)
        assert (status, cause in text, text.count("\n")) == (400, True, 1), text


def test_a_body_over_seven_mebibytes_gets_a_413(server):
    valid = json.dumps(review("CREATE", service("web")))
    assert server.post("/validate", valid.ljust(7 * 2**20))[0] == 200
    assert server.post("/validate", valid.ljust(7 * 2**20 + 1))[0] == 413


def test_an_emptied_set_leaves_an_audit_annotation(cluster, server):
    cluster.given(node("n1"), service("web"), service("api"))
    body = json.dumps(review("UPDATE", node("n1", cordoned=True), node("n1"), dryRun=True))
    response = json.loads(server.post("/validate", body)[1])["response"]
    assert response["auditAnnotations"] == {"no-eligible-nodes": "shop/api, shop/web"}


def test_the_docs_and_the_alerts_name_the_metrics_that_exist(server):
    exposed = set(re.findall(r"# TYPE (nodeward_\w+)", server.get("/metrics", "metrics")[1]))
    assert set(re.findall(r"nodeward_\w+", (ROOT / "docs/metrics.md").read_text())) == exposed
    alerts = (CHART / "alerts.yaml").read_text()
    assert set(re.findall(r"nodeward_\w+", alerts)) <= exposed
    for name in re.findall(r"alert: (\w+)", alerts):
        assert name in (ROOT / "docs/metrics.md").read_text()
    assert server.get("/healthz") == (200, "ok\n")


def test_a_busy_port_is_one_line(cluster):
    ports = free_ports()
    with socket.create_server(("127.0.0.1", ports["metrics"])):
        result = cluster.nodeward("serve", *bind_flags(ports))
    assert (result.returncode, result.stderr) == (
        1,
        f"error: cannot listen on 127.0.0.1:{ports['metrics']} (--metrics-bind-address):"
        " address already in use\n",
    )


def test_health_and_metrics_answer_on_loopback_too_where_port_forward_dials(cluster):
    pod, ports = "127.0.0.2", free_ports()
    flags = [f"--{name}-bind-address={pod}:{port}" for name, port in ports.items()]
    cluster.stop_servers()
    server = cluster.launch(*flags, ports=ports)
    eventually(lambda: server.logs("starting"))
    for endpoint, path in (("health-probe", "/healthz"), ("metrics", "/metrics")):
        assert server.get(path, endpoint)[0] == 200
        with contextlib.closing(HTTPConnection(pod, ports[endpoint], timeout=20)) as connection:
            connection.request("GET", path)
            assert connection.getresponse().status == 200
    with pytest.raises(ConnectionRefusedError):
        server.post("/validate", "")


def test_an_object_that_we_cannot_read_is_admitted_and_counted(cluster):
    server = cluster.serve("--enforce")
    body = json.dumps(review("UPDATE", node("n1") | {"spec": "\x1b[2J\n"}, node("n1")))
    status, text = server.post("/validate", body)
    assert (status, json.loads(text)["response"]) == (200, {"uid": "1", "allowed": True})
    assert server.metric("internal_errors_total", component="admission") == 1
    assert len(server.logs("review failed; admitting it unchanged")) == 1
    cluster.stop_servers()  # that traceback was asked for
