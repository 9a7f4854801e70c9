"""nodeward beside others who write the same things, itself included."""

import contextlib
import threading

from tests.cluster.test_dns import install_crd
from tests.support.cluster import SYSTEM, stamp_of
from tests.support.objects import EXCLUDE, HASH, hash_of, node, service
from tests.support.server import bind_flags, free_ports
from tests.support.waiting import eventually
from webhook._kube.errors import ApiError
from webhook._model.resources import DNS_ENDPOINTS, LEASES, NODES, SERVICES, WEBHOOK_CONFIGURATIONS


@contextlib.contextmanager
def undoing(cluster, patches):
    """Other controllers, which keep applying these patches: by path and field manager."""
    stop = threading.Event()

    def work():
        while not stop.wait(0.02):
            for (path, manager), patch in patches.items():
                with contextlib.suppress(ApiError):
                    cluster.api.call("PATCH", f"{path}?fieldManager={manager}", patch)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def complaint(cluster, name, namespace="shop"):
    def notes():
        return [note for reason, note in cluster.events(name, namespace) if reason == "WriteUndone"]

    return eventually(notes)[0]


def test_every_controller_backs_off_and_names_who_undoes_its_write(cluster):
    install_crd(cluster)
    server = cluster.serve("--dns-domain=example.com")
    # The API server tracks managers only on an object that was created with some field to own.
    cluster.given(node("n1"), node("n2", {"pool": "a"}), service("pinned"), service("stripped"))
    cluster.given(service("web", dns_names="web.example.com"))
    # With the webhook in place, an edit of the hash is put right before it is ever stored.
    cluster.discard(WEBHOOK_CONFIGURATIONS[0].path(name="nodeward"))
    patches = {
        (SERVICES.path("shop", "pinned"), "gitops"): {"metadata": {"annotations": {HASH: "old"}}},
        (SERVICES.path("shop", "stripped"), "tidy"): {"metadata": {"annotations": {HASH: None}}},
        (DNS_ENDPOINTS.path("shop", "web"), "editor"): {"spec": {"endpoints": []}},
    }
    gate = {(NODES.path(name="n2"), "labeller"): {"metadata": {"labels": {EXCLUDE: "nodeward"}}}}
    with undoing(cluster, patches):
        assert complaint(cluster, "pinned") == (
            'The field manager "gitops" keeps undoing nodeward\'s hash write,'
            " so nodeward repeats it less and less often"
        )
        assert complaint(cluster, "web").startswith('The field manager "editor" keeps undoing')
        assert "leaves no trace in managedFields" in complaint(cluster, "stripped")
    with undoing(cluster, gate):
        assert '"labeller" keeps undoing nodeward\'s gate' in complaint(cluster, "n2", "default")

    fights = {
        ("hash", "gitops"),
        ("hash", "unknown"),
        ("gate", "labeller"),
        ("dns", "editor"),
    }
    logged = server.logs("a write keeps being undone; backing off")
    assert {(each["controller"], each["manager"]) for each in logged} >= fights
    for controller, manager in fights:
        assert server.metric("write_fights_total", controller=controller, manager=manager)
    eventually(cluster.hashes, {hash_of("n1", "n2")})  # once they stop, we have the last word


def test_a_second_install_with_another_scope(cluster):
    first = cluster.serve()
    cluster.given(node("n1"), node("n2", cordoned=True), service("web"))
    ports = free_ports()
    flags = [f"--kubeconfig={cluster.plane.kubeconfig}", "--log-format=json", *bind_flags(ports)]
    flags += ["--namespace=other", "--hash-scope=members", "--kube-api-qps=0"]
    try:
        second = cluster.adopt(["serve", *flags], ports).wait_ready()
        assert complaint(cluster, "web").endswith("Is nodeward installed twice?")

        def total(metric, **labels):
            return sum(each.metric(metric, controller="hash", **labels) for each in (first, second))

        eventually(lambda: total("write_fights_total", manager="nodeward") >= 2)
        assert total("writes_total", result="ok") < 20
    finally:
        cluster.stop_servers()
        cluster.discard(LEASES.path("other"))
        cluster.discard("/api/v1/namespaces/other/secrets")
        cluster.discard("/api/v1/namespaces/other/configmaps")


def test_a_dry_run_and_an_uninstall_elsewhere_leave_a_live_install_alone(cluster):
    cluster.stop_servers()
    rehearsal = cluster.start("--dry-run").wait_ready()
    eventually(lambda: rehearsal.leads)
    real = cluster.launch().wait_ready()
    eventually(lambda: real.leads, timeout=10)  # sooner than a Lease of the other's could expire
    assert rehearsal.leads
    assert set(cluster.versions(LEASES)) >= {f"{SYSTEM}/nodeward", f"{SYSTEM}/nodeward-dry-run"}
    cluster.create(node("n1"), service("web"))
    cluster.wait_for_nodes("web", "n1")

    refused = cluster.nodeward("uninstall", "-n", "other")
    assert refused.returncode != 0
    assert f'installed in the namespace "{SYSTEM}", not in other' in refused.stderr
    shown = cluster.nodeward("uninstall", "--dry-run")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "service shop/web annotations removed (dry run)" in shown.stdout
    assert all(cluster.find(each.path(name="nodeward")) for each in WEBHOOK_CONFIGURATIONS)
    assert cluster.stamp("web")[0] == hash_of("n1")


def test_first_writes_to_load_balancers_trickle_and_real_changes_do_not(cluster):
    cluster.stop_servers()
    cluster.create(node("n1", {"pool": "a"}), node("n2"), service("web"))
    cluster.create(*(service(f"lb-{n}", "LoadBalancer") for n in range(5)))
    cluster.create(service("lb-last", "LoadBalancer", node_selector="pool=a"))

    def stamped():
        items = cluster.items(SERVICES, "shop")
        return {each["metadata"]["name"] for each in items if stamp_of(each)[0]}

    cluster.serve("--load-balancer-interval=1h")
    eventually(stamped, {"lb-0", "web"})
    cluster.label("n2", {"pool": "a"})
    eventually(stamped, {"lb-0", "lb-last", "web"})
