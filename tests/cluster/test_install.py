"""Both renderings of the manifests, installed, used and removed again."""

import json
import re

import pytest
import yaml

from tests.support.api import control_plane
from tests.support.cluster import SYSTEM, Cluster
from tests.support.objects import EXCLUDE, node, service
from tests.support.server import free_ports
from tests.support.tools import (
    CHART,
    COMPONENTS,
    ROOT,
    helm_template,
    kustomize_build,
    output_of,
    tool,
)
from tests.support.waiting import eventually
from webhook._model import resources
from webhook._model.resources import CRDS, DNS_ENDPOINTS, LEASES, NAMESPACES, SECRETS, SERVICES
from webhook._sandbox.programs import control_plane_programs
from webhook._sandbox.sample import DNS_ENDPOINT_CRD

BASE = str(ROOT / "manifests/base")
DEFAULT = str(ROOT / "manifests/default")
FIRST_RELEASE = ROOT / "tests/cluster/nodeward-0.1.0.tgz"  # from `helm package`
DEPLOYMENT = f"/apis/apps/v1/namespaces/{SYSTEM}/deployments/nodeward"


@pytest.fixture(scope="module")
def _own_cluster(tmp_path_factory):
    """These tests remove what the others rely on."""
    # As on GKE, a critical Pod needs a quota for its priority class.
    critical = {"scopeName": "PriorityClass", "operator": "In"}
    critical["values"] = ["system-cluster-critical"]
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    quota = version | {"kind": "ResourceQuotaConfiguration"}
    quota["limitedResources"] = [{"resource": "pods", "matchScopes": [critical]}]
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    file = tmp_path_factory.mktemp("admission") / "config.yaml"
    file.write_text(
        yaml.safe_dump(version | {"kind": "AdmissionConfiguration", "plugins": plugins})
    )
    flags = [f"--admission-control-config-file={file}"]
    with control_plane(control_plane_programs("1.34"), flags) as plane:
        yield Cluster(plane)


@pytest.fixture
def cluster(_own_cluster):
    yield _own_cluster
    _own_cluster.reset()
    _own_cluster.forget_token()


@pytest.fixture(scope="module")
def monitoring_kinds(_own_cluster):
    """Stand-ins for the Prometheus operator's CRDs, which accept any content."""
    group = "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    for kind in ("PodMonitor", "PrometheusRule"):
        plural = f"{kind.lower()}s"
        spec = {"group": group, "scope": "Namespaced", "versions": versions}
        spec["names"] = {"kind": kind, "plural": plural}
        crd = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        _own_cluster.api.call("POST", CRDS.path(), crd)
    eventually(lambda: len((_own_cluster.find(f"/apis/{group}/v1") or {}).get("resources", ())), 2)


def helm(cluster, *arguments):
    env = cluster.plane.env | {"HOME": str(cluster.plane.folder)}
    return output_of(tool("helm"), f"--namespace={SYSTEM}", *arguments, env=env)


def install(cluster, how):
    if how == "kustomize":
        assert cluster.kubectl("apply", "-k", DEFAULT).stderr == ""
    else:
        cluster.kubectl("apply", "-f", f"{BASE}/namespace.yaml")
        helm(
            cluster,
            "install",
            "nodeward",
            CHART,
            "--set=enforce.enabled=true,joinGate.enabled=true,dns.domains={example.com}",
            "--set=guard.enabled=false",  # so that enforcement denies a cordon
        )


def remove(cluster, how):
    if how == "kustomize":
        cluster.kubectl("delete", "-k", DEFAULT, "--wait=false")
    else:
        helm(cluster, "uninstall", "nodeward")


def finish_deleting_the_namespace(cluster):
    """There is no namespace controller here."""
    for resource in (SECRETS, LEASES):
        cluster.discard(resource.path(SYSTEM))
    namespace = cluster.api.get(NAMESPACES.path(name=SYSTEM)) | {"spec": {"finalizers": []}}
    cluster.api.call("PUT", NAMESPACES.path(name=SYSTEM) + "/finalize", namespace)
    eventually(lambda: cluster.find(NAMESPACES.path(name=SYSTEM)) is None)


def admitted_pod(cluster, deployment):
    """The namespace enforces the restricted Pod Security level."""
    pod = deployment["spec"]["template"]
    pod["metadata"]["name"] = "nodeward"
    assert (
        cluster.api.call("POST", f"/api/v1/namespaces/{SYSTEM}/pods?dryRun=All", pod).warnings == []
    )
    return pod


def run_the_deployment(cluster):
    """What a kubelet and kube-proxy would do."""
    pod = admitted_pod(cluster, cluster.api.get(DEPLOYMENT))

    # Only the ports differ, so that tests can run side by side.
    ports = free_ports()
    arguments = []
    for argument in pod["spec"]["containers"][0]["args"]:
        argument = argument.replace("$(POD_IP)", "127.0.0.1").replace("$(POD_NAMESPACE)", SYSTEM)
        if match := re.fullmatch(r"(--(.*)-bind-address=.*):\d+", argument):
            argument = f"{match[1]}:{ports[match[2]]}"
        arguments.append(argument)
    server = cluster.adopt([*arguments, f"--kubeconfig={cluster.kubeconfig()}"], ports)

    # The API server follows an ExternalName, and still checks for nodeward.nodeward-system.svc.
    spec = {
        "type": "ExternalName",
        "externalName": "localhost",
        "clusterIP": None,
        "clusterIPs": None,
    }
    cluster.patch_service("nodeward", {"spec": spec}, SYSTEM)
    for resource in resources.WEBHOOK_CONFIGURATIONS:
        configuration = cluster.api.get(resource.path(name="nodeward"))
        for hook in configuration["webhooks"]:
            hook["clientConfig"]["service"]["port"] = server.port
        patch = {"webhooks": configuration["webhooks"]}
        cluster.api.call("PATCH", resource.path(name="nodeward"), patch)
    server.wait_ready()
    cluster.wait_reviewed()
    return server


def services(cluster):
    found = [item for item in cluster.items(SERVICES) if item["metadata"]["namespace"] != SYSTEM]
    for item in found:
        del item["metadata"]["resourceVersion"]
    return found


@pytest.mark.parametrize("how", ["kustomize", "helm"])
def test_install_use_and_uninstall_leave_every_service_as_it_was(cluster, how):
    cluster.create(node("n1"), node("n2"), service("bare"), service("plain", "ClusterIP"))
    cluster.create(service("own", "LoadBalancer", annotations={"a": "b"}, min_eligible_nodes="1"))
    before = services(cluster)

    install(cluster, how)
    server = run_the_deployment(cluster)
    assert "still takes traffic for 2 Services" in cluster.cordon("n1")[0]
    cluster.wait_for_nodes("bare", "n2")
    eventually(lambda: cluster.stamp("own")[0])
    assert (cluster.try_cordon("n2", query="?dryRun=All") is not None) == (how == "helm")
    # Its own namespace is never reviewed.
    assert (
        cluster.create(service("x", namespace=SYSTEM, typo="x"), query="?dryRun=All").warnings == []
    )

    refused = cluster.nodeward("uninstall")
    assert refused.returncode == 1
    assert "holds the Lease nodeward-system/nodeward. Stop it first" in refused.stderr

    server.stop()
    remove(cluster, how)
    if how == "kustomize":
        finish_deleting_the_namespace(cluster)
    assert cluster.nodeward("uninstall").returncode == 0
    assert services(cluster) == before
    assert cluster.find(SECRETS.path(SYSTEM, "nodeward-tls")) is None
    assert cluster.find(LEASES.path(SYSTEM, "nodeward")) is None


@pytest.mark.usefixtures("monitoring_kinds")
def test_helm_upgrades_from_the_first_release_and_rolls_back(cluster):
    validating = resources.WEBHOOK_CONFIGURATIONS[1].path(name="nodeward")

    def state():
        container = cluster.api.get(DEPLOYMENT)["spec"]["template"]["spec"]["containers"][0]
        hooks = cluster.api.get(validating)["webhooks"]
        trust = {hook["name"]: hook["clientConfig"].get("caBundle") for hook in hooks}
        return container["image"], container["args"], trust

    def inject():
        hooks = [{"name": name, "clientConfig": {"caBundle": "Y2E="}} for name in state()[2]]
        patch = json.dumps({"webhooks": hooks})
        target = "validatingwebhookconfiguration/nodeward"
        cluster.kubectl("patch", target, "--field-manager=nodeward", "--patch", patch)

    cluster.kubectl("apply", "-f", f"{BASE}/namespace.yaml")
    values = "--set=enforce.enabled=true,dns.domains={example.com},networkPolicy.enabled=true"
    helm(cluster, "install", "nodeward", FIRST_RELEASE, values)
    inject()
    image, arguments, trust = state()
    assert image == "nodeward:0.1.0"
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    upgraded = (f"nodeward:{version}", arguments, trust)

    # This leaves every value unset that the first release did not have.
    helm(cluster, "upgrade", "nodeward", CHART, "--reuse-values")
    assert state() == upgraded
    with_alerts = ("--reuse-values", "--set=prometheus.enabled=true,grafana.enabled=true")
    helm(cluster, "upgrade", "nodeward", CHART, *with_alerts, "--set=guard.enabled=true")
    assert set(state()[1]) - set(arguments) == {"--guard-drains"}
    assert state()[2] == trust | {"evictions.nodeward.io": None, "hold-pods.nodeward.io": None}
    inject()

    helm(cluster, "rollback", "nodeward", "1")
    assert state() == (image, arguments, trust)
    remove(cluster, "helm")


@pytest.mark.usefixtures("monitoring_kinds")
def test_each_platforms_values_apply(cluster):
    cluster.kubectl("apply", "-f", f"{BASE}/namespace.yaml")
    ports, everything = {}, set()
    for example in (ROOT / "manifests/examples").iterdir():
        text = helm_template(f"--values={example}", version="1.34.0")
        applied = cluster.kubectl("apply", "--server-side", "-o=json", "-f", "-", stdin=text)
        assert applied.stderr == ""
        everything.update(text.split("---\n"))
        objects = {each["kind"]: each for each in json.loads(applied.stdout)["items"]}
        pod = admitted_pod(cluster, objects["Deployment"])
        ports[example.stem] = pod["spec"]["containers"][0]["ports"][0]["containerPort"]
        assert f"examples/{example.name}" in (ROOT / "docs/install.md").read_text()
    leftovers = "---\n".join(everything)
    cluster.kubectl("delete", "--ignore-not-found", "--wait=false", "-f", "-", stdin=leftovers)
    others = dict.fromkeys(["aks", "eks", "k3s", "metallb", "openshift"], 9443)
    assert ports == others | {"gke": 10250}


def test_uninstall_after_register(cluster):
    cluster.api.call("POST", CRDS.path(), DNS_ENDPOINT_CRD)
    server = cluster.serve("--gate-joining-nodes", "--dns-domain=example.com")
    cluster.given(node("n1", ready="False"), node("n2", {EXCLUDE: "true"}))
    cluster.given(service("web", dns_names="web.example.com"))
    cluster.create(DNS_ENDPOINTS.new({"name": "theirs", "namespace": "shop"}))
    cluster.settle(also=[DNS_ENDPOINTS])
    server.stop()

    rehearsal = cluster.nodeward("uninstall", "--dry-run")
    assert cluster.stamp("web")[0]
    result = cluster.nodeward("uninstall")
    assert (
        result.stdout.splitlines()[:-1]
        == rehearsal.stdout.replace(" (dry run)", "").splitlines()[:-1]
    )
    assert result.stdout.splitlines()[:7] == [
        "mutatingwebhookconfiguration nodeward deleted",
        "validatingwebhookconfiguration nodeward deleted",
        "service shop/web annotations removed",
        "node n1 gate label removed",
        "customresourcedefinition nodeeligibilities.nodeward.io deleted",
        "secret nodeward-system/nodeward-tls deleted",
        "lease nodeward-system/nodeward deleted",
    ]
    assert "clusterrole nodeward deleted\n" in result.stdout
    assert "dnsendpoint shop/web kept\n" in result.stdout
    assert "no longer follow the nodes" in result.stderr
    assert cluster.service("web")["metadata"]["annotations"] == {
        "nodeward.io/dns-names": "web.example.com"
    }
    assert cluster.node("n2")["metadata"]["labels"] == {EXCLUDE: "true"}

    again = cluster.nodeward("uninstall", "--dns")
    assert again.stdout == "dnsendpoint shop/web deleted\nnodeward is uninstalled\n"
    assert list(cluster.versions(DNS_ENDPOINTS)) == ["shop/theirs"]


def test_the_service_account_may_touch_only_its_own_objects(cluster):
    cluster.register(1)
    as_nodeward = f"--as=system:serviceaccount:{SYSTEM}:nodeward"
    for question, answer in [
        ("update secret/nodeward-tls", "yes"),
        ("get secret/other", "no"),
        ("list secrets", "no"),
        ("update lease/nodeward-dry-run", "yes"),
        ("update lease/other", "no"),
        ("watch daemonsets.apps", "yes"),
        ("patch daemonsets.apps", "no"),
        ("patch validatingwebhookconfiguration/other", "no"),
        ("delete services", "no"),
        ("delete nodes", "no"),
    ]:
        asked = cluster.kubectl(
            "auth", "can-i", *question.split(), as_nodeward, "-n", SYSTEM, ok=False
        )
        assert asked.stdout.strip() == answer, question


def test_the_components_apply_on_top_of_the_base(cluster, tmp_path):
    rendered = list(yaml.safe_load_all(kustomize_build(tmp_path, *COMPONENTS)))

    cluster.register(1)
    cluster.stop_servers()
    built_in = [
        m for m in rendered if not m["apiVersion"].startswith(("cert-manager", "monitoring"))
    ]
    cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(built_in))
    assert len(rendered) - len(built_in) == 6
