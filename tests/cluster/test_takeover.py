"""A cluster as release 0.1.0 left it, and the routes and metrics that it served there.

The objects and expectations are what that release stored and answered.
"""

import base64
import ipaddress
import json
import time
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.cluster.test_dns import FLAGS, install_crd
from tests.support.cluster import SYSTEM
from tests.support.objects import COUNT, EXCLUDE, HASH, endpoint_slice, excluded_by, node, service
from tests.support.server import free_ports
from tests.support.waiting import eventually
from webhook._model.resources import (
    CONFIG_MAPS,
    DNS_ENDPOINTS,
    NODE_ELIGIBILITIES,
    NODES,
    SECRETS,
    SERVICES,
)

KINDS = (NODES, SERVICES, DNS_ENDPOINTS, NODE_ELIGIBILITIES)
MANAGED = {"app.kubernetes.io/managed-by": "nodeward"}
LEDGER = CONFIG_MAPS.path(SYSTEM, "nodeward-reservations")
SECRET = SECRETS.path(SYSTEM, "nodeward-tls")

NODE_OBJECTS = [
    node("n1"),
    node("n2"),
    node("n3", cordoned=True),
    node("n4", {EXCLUDE: "nodeward"}, ready="False"),
]
STAMPS = {
    "web": {HASH: "v1:2fc1f6064d1bbbee", COUNT: "2"},
    "lb": {HASH: "v1:4ded55179558b525", COUNT: "3"},
    "local": {HASH: "v1:41231432dc45b8db", COUNT: "1"},
}
VERDICTS = {
    "n1": ([], "The node can take traffic"),
    "n2": ([], "The node can take traffic"),
    "n3": (["Cordoned"], "The node is cordoned"),
    "n4": (
        ["ExcludedByLabel", "NotReady"],
        "The node is held by the join gate until it is healthy, and is not Ready",
    ),
}
RECORDS = {
    "n1": [("n1.nodes.example.com", "A", 30, ["10.0.0.1"])],
    "n2": [("n2.nodes.example.com", "A", 30, ["10.0.0.2"])],
    "n4": [("n4.nodes.example.com", "A", 30, ["10.0.0.4"])],
    "lb": [("lb.example.com", "A", 10, ["203.0.113.123"])],
    "web": [
        ("_web._tcp.web.example.com", "SRV", 30, ["0 50 30080 web.example.com."]),
        ("web.example.com", "A", 30, ["10.0.0.1", "10.0.0.2"]),
    ],
}

REVIEWS = {"webhook": "mutate validate", "kind": "Node Service"}
PER_SERVICE = {"namespace": "shop", "service": "lb local web"}
CONTROLLERS = "dns gate hash ingress node-dns transitions verdicts"
BUCKETS = "0.0001 0.00025 0.0005 0.001 0.005 0.025 0.1 0.5 1.0 2.0 +Inf"
# Each metric's type, and the values that its labels take in the test below.
METRICS = {
    "reviews_total": ("counter", REVIEWS | {"outcome": "allowed denied patched warned"}),
    "review_duration_seconds": ("histogram", REVIEWS | {"le": BUCKETS}),
    "bad_requests_total": ("counter", {}),
    "internal_errors_total": (
        "counter",
        {"component": f"admission budget certificate {CONTROLLERS}"},
    ),
    "writes_total": ("counter", {"controller": "dns events gate hash verdicts", "result": "ok"}),
    "watch_restarts_total": ("counter", {}),
    "undecodable_objects_total": ("counter", {}),
    "watch_staleness_seconds": ("gauge", {"resource": "endpointslices nodes services"}),
    "leader": ("gauge", {}),
    "certificate_expiry_timestamp_seconds": ("gauge", {}),
    "service_eligible_nodes": ("gauge", PER_SERVICE),
    "service_ready_nodes": ("gauge", PER_SERVICE),
    "service_minimum_nodes": ("gauge", PER_SERVICE),
    "gate_held_seconds": ("gauge", {"node": "n5"}),
    "queue_depth": ("gauge", {"controller": f"events {CONTROLLERS}"}),
    "webhook_reachable": ("gauge", {"webhook": "mutate validate"}),
    "crd_available": ("gauge", {"resource": "dnsendpoints nodeeligibilities"}),
    "dns_placeholder": ("gauge", {"namespace": "shop", "name": "lb"}),
}
READY_CHECKS = ("cache-nodes", "cache-endpointslices", "cache-services", "certificate", "shutdown")


def certificates():
    """The Secret's files. They are made anew, since a stored certificate would expire."""
    now = datetime.now(UTC)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name = x509.Name.from_rfc4514_string("CN=nodeward-ca-f531fd3d")

    def signed(name, key, days, extension):
        since, until = now - timedelta(minutes=5), now + timedelta(days=days)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(ca_name, name, key.public_key(), serial, since, until)
        certificate = builder.add_extension(extension, critical=key is ca_key)
        return certificate.sign(ca_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    suffixes = (f".{SYSTEM}.svc", f".{SYSTEM}.svc.cluster.local", f".{SYSTEM}", "")
    hosts = [x509.DNSName(f"nodeward{suffix}") for suffix in suffixes]
    names = x509.SubjectAlternativeName([*hosts, x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    return {
        "ca.crt": signed(ca_name, ca_key, 900, x509.BasicConstraints(ca=True, path_length=0)),
        "ca.key": ca_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        "tls.crt": signed(x509.Name.from_rfc4514_string("CN=nodeward"), key, 90, names),
        "tls.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }


def reservation(cluster, name, seconds):
    version = cluster.node(name)["metadata"]["resourceVersion"]
    return {name: json.dumps({"resourceVersion": version, "expires": time.time() + seconds})}


def owned_by(owner, name):
    reference = {"apiVersion": "v1", "kind": owner["kind"], "controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"name": name, "labels": MANAGED, "ownerReferences": [reference]}


def store(cluster, files):
    web = service(
        "web", annotations=STAMPS["web"], dns_names="web.example.com", min_eligible_nodes="1"
    )
    web["spec"]["ports"][0]["nodePort"] = 30080
    lb = service(
        "lb",
        "LoadBalancer",
        annotations=STAMPS["lb"],
        dns_names="lb.example.com",
        hash_scope="members",
    )
    manifests = [*NODE_OBJECTS, web, lb, service("local", local=True, annotations=STAMPS["local"])]
    owners = {each["metadata"]["name"]: cluster.create(each).body for each in manifests}
    cluster.create(endpoint_slice("local", "n2"))

    def post(resource, namespace, metadata, **fields):
        cluster.api.call("POST", resource.path(namespace), resource.new(metadata, **fields))

    for name, (reasons, message) in VERDICTS.items():
        condition = {
            "type": "Eligible",
            "status": str(not reasons),
            "reason": reasons[0] if reasons else "Eligible",
            "message": message,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        status = {"eligible": not reasons, "reasons": reasons, "conditions": [condition]}
        post(NODE_ELIGIBILITIES, "", owned_by(owners[name], name), status=status)
    for name, records in RECORDS.items():
        fields = ("dnsName", "recordType", "recordTTL", "targets")
        spec = {"endpoints": [dict(zip(fields, record, strict=True)) for record in records]}
        namespace, called = ("shop", name) if name in STAMPS else (SYSTEM, f"node.{name}")
        post(DNS_ENDPOINTS, namespace, owned_by(owners[name], called), spec=spec)
    data = {name: base64.b64encode(pem).decode() for name, pem in files.items()}
    metadata = {"name": "nodeward-tls", "labels": MANAGED}
    post(SECRETS, SYSTEM, metadata, type="kubernetes.io/tls", data=data)
    post(
        CONFIG_MAPS, SYSTEM, {"name": "nodeward-reservations"}, data=reservation(cluster, "n1", -1)
    )


def missing_series(server):
    """Those of the label values in METRICS that no sample has."""
    found = {
        (sample.name.removeprefix("nodeward_").removesuffix("_bucket"), *label)
        for sample in server.samples()
        for label in sample.labels.items()
    }
    return [
        (metric, label, value)
        for metric, (_, labels) in METRICS.items()
        for label, values in labels.items()
        for value in values.split()
        if (metric, label, value) not in found
    ]


def test_what_the_first_release_stored_is_taken_over_with_only_the_label_rewritten(cluster):
    def stored():
        return [*map(cluster.versions, KINDS), cluster.api.get(SECRET), cluster.api.get(LEDGER)]

    install_crd(cluster)
    cluster.stop_servers()
    files, ports = certificates(), free_ports()
    cluster.register(ports["webhook"])
    eventually(lambda: cluster.find(NODE_ELIGIBILITIES.path()))
    store(cluster, files)
    before = stored()

    flags = (*FLAGS, "--enforce", "--gate-joining-nodes", "--webhook-probe-interval=1s")
    server = cluster.launch(*flags, ports=ports).wait_ready()
    cluster.wait_reviewed()
    eventually(lambda: server.leads)
    cluster.settle(also=[DNS_ENDPOINTS, NODE_ELIGIBILITIES])
    assert excluded_by(cluster.node("n4")) == "join-gate"
    before[0]["n4"] = cluster.versions(NODES)["n4"]
    assert stored() == before
    assert server.metric("writes_total") == 1
    assert server.certificate().encode() == files["tls.crt"]

    # An old replica has admitted a change to n1 that has not been stored yet, so n2 is needed.
    assert cluster.try_cordon("n2", query="?dryRun=All") is None
    cluster.api.call("PATCH", LEDGER, {"data": reservation(cluster, "n1", 60)})
    assert "below its minimum of 1" in cluster.try_cordon("n2")

    # The gate's label is ours to take off.
    cluster.report("n4", ready="True")
    cluster.wait_for_nodes("web", "n1", "n2", "n4")
    assert EXCLUDE not in cluster.node("n4")["metadata"].get("labels", {})

    assert server.get("/healthz") == server.get("/readyz") == (200, "ok\n")
    checks = server.get("/readyz?verbose")[1].splitlines()
    assert set(checks) >= {*(f"[+]{name} ok" for name in READY_CHECKS), "readyz check passed"}
    assert [server.post(route, b"{}")[0] for route in ("/mutate", "/validate")] == [400, 400]
    assert server.metric("bad_requests_total") == 2

    cluster.create(node("n5", ready="False"), service("typo", dns_names="web.example.org"))
    eventually(lambda: missing_series(server), [])
    scrape = server.get("/metrics", "metrics")[1].splitlines()
    assert set(scrape) >= {f"# TYPE nodeward_{name} {kind}" for name, (kind, _) in METRICS.items()}
