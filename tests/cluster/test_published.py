"""The commands follow the settings that the leader publishes on its Lease."""

import importlib.metadata
import json

from tests.support.cli import run
from tests.support.cluster import SYSTEM
from tests.support.objects import node, service
from webhook._model.resources import LEASES

LEASE = LEASES.path(SYSTEM, "nodeward")
SETTINGS = "nodeward.io/settings"
SERVERS = (
    f"note: using the settings of the server (nodeward {importlib.metadata.version('nodeward')})"
)
DEFAULTS = "note: using the default settings, since "


def test_commands_agree_with_the_server(cluster):
    def nodeward(*arguments, kubeconfig=cluster.plane.kubeconfig):
        return run(*arguments, f"--kubeconfig={kubeconfig}")

    def cordon(*flags, **options):
        result = nodeward("simulate", "cordon", "n1", *flags, **options)
        return result.code, result.stderr.strip()

    server = cluster.serve(
        "--enforce", "--hash-scope=members", "--removal-taint=example.com/upgrading"
    )
    cluster.given(
        node("n1"),
        node("n2", tainted=["example.com/upgrading"]),
        service("web", min_eligible_nodes="1"),
    )
    cluster.wait_for_nodes("web", "n1", "n2")
    assert cluster.try_cordon("n1")
    assert cordon() == (1, SERVERS)
    assert "current" in nodeward("status", "-A", "-owide").stdout
    code, said = cordon("--waive=shop/web")
    assert (code, said.endswith("the server still enforces the minimum of shop/web")) == (0, True)

    # A flag wins over its own setting, and over no other.
    assert cordon("--removal-taint=other") == (0, f"{SERVERS}, apart from --removal-taint")
    assert cordon("--hash-scope=eligible")[0] == 1
    assert "stale" in nodeward("status", "-A", "-owide", "--hash-scope=eligible").stdout

    server.stop()
    assert cordon() == (1, SERVERS)
    published = json.loads(cluster.api.get(LEASE)["metadata"]["annotations"][SETTINGS])
    assert (published["enforce"], published["guard_drains"], published["dns"]) == (
        True,
        False,
        False,
    )

    of_0_2_0 = json.dumps(published | {"holder": "old"})
    cluster.api.call("PATCH", LEASE, {"metadata": {"annotations": {SETTINGS: of_0_2_0}}})
    assert cordon() == (1, SERVERS)

    cluster.api.call("PATCH", LEASE, {"metadata": {"annotations": {SETTINGS: None}}})
    assert cordon() == (0, f"{DEFAULTS}no server has published its own")

    cluster.api.call("PATCH", LEASE, {"metadata": {"annotations": {SETTINGS: "{"}}})
    assert f"{DEFAULTS}the server's cannot be read: the Lease's {SETTINGS} is" in cordon()[1]

    cluster.kubectl("create", "serviceaccount", "lister", "-n", "other")
    resources = "--resource=nodes,services,endpointslices,daemonsets"
    cluster.kubectl("create", "clusterrole", "lister", "--verb=list", resources)
    binding = ("--clusterrole=lister", "--serviceaccount=other:lister")
    cluster.kubectl("create", "clusterrolebinding", "lister", *binding)
    token = cluster.kubectl("create", "token", "lister", "-n", "other").stdout.strip()
    code, said = cordon(kubeconfig=cluster.plane.write_kubeconfig("lister", token, None))
    assert code == 0
    assert said.startswith(f"{DEFAULTS}the server's cannot be read: the API server answered 403")
