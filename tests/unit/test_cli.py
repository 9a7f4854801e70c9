"""Tables, JSON, exit codes and bad usage."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.cli import run
from tests.support.objects import (
    EXCLUDE,
    HASH,
    TERMINATING,
    daemon_set,
    endpoint_slice,
    hash_of,
    ingress,
    node,
    service,
)
from tests.support.tools import ROOT
from webhook._sandbox.process import free_port

BIN = Path(sys.executable).parent
CLUSTER = [
    node("n1", {"zone": "a"}),
    node("n2", {"zone": "a"}),
    node("n3", {"zone": "b"}, cordoned=True),
    node("n4", {EXCLUDE: "nodeward"}, ready="False"),
    service("web", "LoadBalancer", annotations={HASH: hash_of("n1", "n2")}),
    service("api", min_eligible_nodes="3", annotations={HASH: hash_of("n1")})
    | ingress("203.0.113.7"),
    service("none", node_selector="zone=c"),
    service("local", local=True),
    service("plain", "ClusterIP"),
    endpoint_slice("local", "n1", ("n2", TERMINATING)),
]
CLUSTER[4]["metadata"]["labels"] = {"tier": "front"}


def on(*arguments, cluster=CLUSTER):
    return run(*arguments, "-f", "-", stdin=json.dumps(cluster).encode())


def data(*arguments, **options):
    return json.loads(on(*arguments, "-o", "json", **options).stdout)


def test_status():
    assert on("status").stdout == (
        "Of 4 Services, 1 is not served and 1 is short of nodes.\n\n"
        "SERVICE     SERVING  MIN  STATE\n"
        "shop/none   0        1    Empty\n"
        "shop/api    3        3    BelowMin\n"
        "shop/local  1        1    OK\n"
        "shop/web    3        1    OK\n"
        "Leftover ingress on NodePort Service shop/api: 203.0.113.7\n"
    )
    digest = hash_of("n1", "n2")
    assert [line.split()[4:7] for line in on("status", "-owide").stdout.splitlines()[2:7]] == [
        ["ELIGIBLE", "HASH", "STORED"],
        ["0/0", hash_of(), "none"],
        ["2/3", digest, "stale"],
        ["1/3", hash_of("n1"), "none"],
        ["2/3", digest, "current"],
    ]
    item = {"namespace": "shop", "name": "web", "type": "LoadBalancer", "eligible": 2, "members": 3}
    item |= {"serving": 3, "minimum": 1, "state": "OK", "provider": "cloud"}
    assert data("status", "-l", "tier=front") == {
        "items": [item | {"hash": digest, "storedHash": digest}]
    }
    assert yaml.safe_load(on("status", "-o", "yaml").stdout) == data("status")


def test_kubectl_habits():
    def names(*arguments):
        return [item["name"] for item in data(*arguments)["items"]]

    assert names("status", "svc/web") == names("status", "service", "web") == ["web"]
    assert names("status", "web", "services/api") == ["api", "web"]
    assert names("-n", "other", "status") == names("--namespace=other", "status") == []
    assert names("-n", "shop", "status", "api") == ["api"]
    assert [each["name"] for each in data("explain", "svc/web", "-l", "zone=b")["nodes"]] == ["n3"]
    assert [each["name"] for each in data("explain", "no/n1", "-l", "tier")["services"]] == ["web"]


def test_the_namespace_variable_cannot_hide_a_breach(monkeypatch):
    cluster = [*CLUSTER, service("nodeward", "ClusterIP", namespace="nodeward-system")]
    monkeypatch.setenv("NODEWARD_NAMESPACE", "nodeward-system")
    assert data("status", cluster=cluster) == {"items": []}
    assert data("explain", "node/n1", cluster=cluster)["services"]
    assert on("simulate", "cordon", "n1", cluster=cluster).code == 1
    assert on("simulate", "cordon", "n1", "-n", "nodeward-system", cluster=cluster).code == 0


def test_an_unreadable_selector_has_no_hash_and_cannot_move_a_terminal():
    result = on(
        "status", "-o", "json", cluster=[node("n1"), service("web", node_selector="\x1b[2J")]
    )
    [item] = json.loads(result.stdout)["items"]
    assert (item["hash"], item["eligible"]) == (None, None)
    assert r'"\x1b[2J" is unreadable' in result.stderr


def test_rule_flags_and_their_variables(monkeypatch):
    def eligible(*flags):
        cluster = [
            node("n1", tainted=["a"]),
            node("n2", tainted=["b"]),
            node("n3", cordoned=True),
            node("n4", ready="False"),
            service("web"),
        ]
        return data("status", *flags, cluster=cluster)["items"][0]["hash"]

    assert eligible("--removal-taint=a", "--no-require-ready") == hash_of("n2", "n4")
    assert eligible("--startup-taint=b", "--no-exclude-unschedulable") == hash_of("n1", "n3")
    assert eligible("--hash-scope=members") == hash_of("n1", "n2", "n3", "n4")
    monkeypatch.setenv("NODEWARD_REMOVAL_TAINT", "a, b")
    monkeypatch.setenv("NODEWARD_NO_REQUIRE_READY", "true")
    monkeypatch.setenv("NODEWARD_NO_EXCLUDE_UNSCHEDULABLE", "false")
    assert eligible() == hash_of("n4")


def test_explain_a_service():
    assert on("explain", "svc/web") == on("explain", "service", "web")
    assert on("explain", "svc/web").stdout.splitlines()[8:] == [
        "NODE  STATE     REASONS                   SERVING",
        "n1    eligible  -                         yes",
        "n2    eligible  -                         yes",
        "n3    member    Cordoned                  yes",
        "n4    out       ExcludedByLabel,NotReady  no",
        "",
        "Held by the join gate until healthy: n4",
        "",
        "Not eligible, but a cloud load balancer would still use: n3",
        "",
        "Note: its load balancer has no address yet, so no traffic reaches these nodes through it",
    ]
    explained = data("explain", "service/local")
    assert explained["hash"] == hash_of("n1")
    assert explained["nodes"][1] == {
        "name": "n2",
        "eligible": False,
        "member": True,
        "serving": False,
        "reasons": ["OutrankedEndpoint"],
    }


def test_a_cloud_knows_its_own_selector_but_not_ours():
    def note(key):
        cluster = [
            node("n1", {"a": ""}),
            node("n2"),
            service("web", "LoadBalancer", annotations={key: "a"}),
        ]
        return "would still use" in on("explain", "svc/web", cluster=cluster).stdout

    assert note("nodeward.io/node-selector")
    assert not note("loadbalancer.openstack.org/node-selector")


def test_an_excluded_node_with_the_only_pod_is_not_called_the_only_node():
    cluster = [node("n1", {EXCLUDE: "true"}), node("n2"), endpoint_slice("web", "n1")]
    cluster.append(service("web", "LoadBalancer") | ingress("203.0.113.1"))
    assert "the only host of its Pods" in on("explain", "node/n1", cluster=cluster).stdout


def test_explain_says_that_a_node_port_follows_the_label_only_through_us():
    cluster = [node("n1"), service("web", annotations={"nodeward.io/dns-names": "a.example.com"})]
    assert "label, if its load balancer checks" in on("explain", "svc/web", cluster=cluster).stdout


def test_explain_a_node_puts_first_those_that_need_it_alone():
    cluster = [*CLUSTER[:-1], endpoint_slice("local", "n1")]
    assert on("explain", "node/n1", cluster=cluster).stdout.splitlines()[5:] == [
        "SERVICE     ELIGIBLE  MIN  THIS NODE IS            SERVING",
        "shop/local  1         1    its only node           1",
        "shop/api    2         3    needed for its minimum  3",
        "shop/web    2         1    one of several          3",
    ]
    expected = {"name": "n4", "eligible": False, "reasons": ["ExcludedByLabel", "NotReady"]}
    assert data("explain", "node/n4").items() >= (expected | {"services": []}).items()


def test_explain_several_nodes():
    one, other = (on("explain", f"node/{name}").stdout for name in ("n3", "n1"))
    for words in ("node/n3 node/n1", "Nodes n3 n1", "no n3 node/n1"):
        assert on("explain", *words.split()).stdout == f"{one}\n{other}"
    items = [data("explain", "node/n3"), data("explain", "node", "n1")]
    assert data("explain", "node", "n3", "n1") == {"items": items}
    assert on("explain", "node", "n1", "n9") == (2, "", 'error: node "n9" not found\n')


@pytest.mark.parametrize(
    ("value", "active", "line"),
    [
        ("true", True, "Override:  {} lets it go until the annotation is removed"),
        ("2999-01-01T00:00:00Z", True, "Override:  {} lets it go until 2999-01-01T00:00:00Z"),
        ("2020-01-01T00:00:00Z", False, "Note:      {} lapsed at 2020-01-01T00:00:00Z"),
        ("1h", False, 'Note:      {} "1h" is unreadable: use the time at which it lapses'),
    ],
)
def test_explain_a_node_shows_its_override(value, active, line):
    key, cluster = "nodeward.io/allow-disruption", [node("n1"), service("web")]
    cluster[0]["metadata"]["annotations"] = {key: value}
    assert line.format(key) in on("explain", "node/n1", cluster=cluster).stdout
    override = data("explain", "node/n1", cluster=cluster)["override"]
    assert override == {"value": value, "active": active}


def test_explain_a_service_shows_its_zones():
    key = "topology.kubernetes.io/zone"
    cluster = [node("n1", {key: "a"}), node("n2", {key: "b"}, cordoned=True), node("n3")]
    cluster.append(service("web"))
    lines = on("explain", "svc/web", cluster=cluster).stdout.splitlines()
    assert lines[6] == (
        "Zones:     a (1 serving, 1 eligible), b (1 serving, 0 eligible),"
        " no zone (1 serving, 1 eligible)"
    )
    assert [line.split()[-1] for line in lines[-4:]] == ["ZONE", "a", "-", "b"]
    explained = data("explain", "svc/web", cluster=cluster)
    assert explained["zones"][1] == {"name": "b", "serving": 1, "eligible": 0}
    assert [each.get("zone") for each in explained["nodes"]] == ["a", "b", None]


def test_large_groups_fold_unless_wide():
    cluster = [*(node(f"n{n}") for n in range(100)), *(service(f"s{n}") for n in range(100))]
    for command in (["explain", "svc/s1"], ["explain", "node/n1"], ["simulate", "cordon", "n1"]):
        assert len(on(*command, cluster=cluster).stdout.splitlines()) < 16
        assert len(on(*command, "-o", "wide", cluster=cluster).stdout.splitlines()) > 100


@pytest.mark.parametrize(
    ("command", "code", "changes"),
    [
        ("cordon n3", 0, {}),
        ("uncordon n3", 0, {"api": [2, 3], "web": [2, 3]}),
        ("label n1 zone=c", 0, {"none": [0, 1]}),
        ("taint n1 gpu=yes:NoSchedule", 0, {}),
        ("taint node/n2 karpenter.sh/disrupted:NoExecute", 1, {"api": [2, 1], "web": [2, 1]}),
        ("delete n1", 1, {"api": [2, 1], "web": [2, 1], "local": [1, 1]}),
        ("cordon -l zone=a", 1, {"api": [2, 0], "web": [2, 0], "local": [1, 0]}),
        ("label nodes n1 zone=c", 0, {"none": [0, 1]}),
        ("delete node -l zone=b", 1, {"api": [2, 2], "web": [2, 2]}),  # n3 was serving both
        ("cordon n1 --no-exclude-unschedulable", 0, {}),
        ("drain n1 --no-exclude-unschedulable", 1, {"local": [1, 1]}),
    ],
)
def test_simulate(command, code, changes):
    result = on("simulate", *command.split(), "-o", "json")
    items = json.loads(result.stdout)["items"]
    assert (result.code, {i["name"]: [i["before"], i["after"]] for i in items}) == (code, changes)


def test_a_label_is_called_safe_only_if_the_files_have_daemon_sets():
    blind = on("simulate", "label", "n1", "a=b")
    assert (blind.code, blind.stdout.partition(":")[0]) == (
        0,
        "No breach, if the labels move no Pod",
    )
    seeing = on("simulate", "label", "n1", "a=b", cluster=[*CLUSTER, daemon_set("agent")])
    assert seeing.stdout.startswith("Safe:")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate cordon", "name the nodes"),
        ("simulate cordon n9", 'node "n9" not found'),
        ("simulate cordon -l zone=z", "no node matches"),
        ("simulate cordon -l zone=(", "expected"),
        ("simulate reboot n1", "'reboot' is not one of"),
        ("simulate taint n1 a=b", "is not KEY[=VALUE]:NoSchedule"),
        ("simulate label n1", "say which label"),
        ("simulate label n1 a=b=c", "is not a label value"),
        ("explain pod/web", 'no node or Service is called "pod/web"'),
        ("explain service", "service/NAME or node/NAME"),
        ("explain svc/nothing", "not found"),
        ("explain svc/plain", "it is of type ClusterIP"),
        ("simulate delete node", 'node "node" not found'),
        ("status svc/nothing", "not found"),
        ("status node/n1", "is not service/NAME"),
        ("status -o xml", "'xml' is not one of"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(command, message):
    result = on(*command.split())
    assert (result.code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("serve --not-ready-grace=15", "is not a duration such as"),
        ("serve --cert-lifetime=1s", "is not between 5s and"),
        ("serve --webhook-bind-address=9443", "is not HOST:PORT"),
        ("serve --node-dns-template={name}.example.com", "must be under a --dns-domain"),
        ("serve --dns-domain=a.io --node-dns-template=x.a.io", "with {name} in it once"),
        ("serve --no-inject-ca", "needs --cert-dir"),
        ("serve --enforc", "--enforce"),
        ("register --url=http://127.0.0.1:1", "is not https://HOST:PORT"),
        ("register --url=https://127.0.0.1:port", "--url"),
        ("demo --kubernetes-version=1.20", "1.21 or later"),
        ("nonsense", "No such command"),
    ],
)
def test_a_bad_flag_is_one_line(command, message):
    result = run(*command.split())
    assert (result.code, result.stderr.count("\n"), message in result.stderr) == (2, 1, True), (
        result
    )


@pytest.mark.parametrize(("command", "code"), [("serve", 1), ("status", 2)])
def test_trouble_with_credentials_is_one_line(tmp_path, command, code):
    def attempt(**env):
        flags = [
            f"--{name}-bind-address=127.0.0.1:0" for name in ("webhook", "health-probe", "metrics")
        ]
        arguments = [BIN / "nodeward", command, *(flags if command == "serve" else [])]
        result = subprocess.run(
            arguments, env={"HOME": str(tmp_path), **env}, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr.count("\n")) == (code, 1), result.stderr
        return result.stderr

    def kubeconfig(name):
        url = f"https://127.0.0.1:{free_port()}"
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "users": [{"name": name, "user": {"token": "secret"}}],
            "clusters": [{"name": name, "cluster": {"server": url}}],
        }
        (tmp_path / name).write_text(json.dumps(config))
        return str(tmp_path / name), url

    assert "no kubeconfig at ~/.kube/config" in attempt()
    (tmp_path / "junk").write_text("a: [")
    assert "cannot use kubeconfig" in attempt(KUBECONFIG=str(tmp_path / "junk"))
    # As for kubectl, the first file picks the context.
    (first, url), (second, _) = kubeconfig("first"), kubeconfig("second")
    assert f"cannot reach the API server at {url}" in attempt(KUBECONFIG=f"{first}:{second}")


def test_colour_only_on_a_terminal(tmp_path):
    (tmp_path / "dump").write_text(json.dumps(CLUSTER))
    command = [BIN / "nodeward", "status", "-f", tmp_path / "dump"]
    assert b"\x1b" not in subprocess.run(command, capture_output=True, check=True).stdout
    screen, terminal = pty.openpty()
    subprocess.run(command, stdout=terminal, env={}, check=True)
    assert b"\x1b[31mshop/none" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_completion_for_a_shell_and_for_kubectl():
    def output(*command, **env):
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stdout

    words = {"COMP_WORDS": "nodeward simulate dr", "COMP_CWORD": "2"}
    assert output(BIN / "nodeward", _NODEWARD_COMPLETE="bash_complete", **words) == "plain,drain\n"
    assert output(BIN / "kubectl_complete-nodeward", "status", "-o", "j") == "json\n:4\n"
    assert output(BIN / "kubectl-nodeward", "--help").startswith("Usage: kubectl nodeward ")


@pytest.mark.parametrize("page", ["README.md", "docs/commands.md"])
def test_the_docs_show_real_output_for_the_sample(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    shown = re.findall(
        r"^\$ nodeward (.*sample-cluster.*)\n((?:(?!\$ |```).*\n)*)",
        Path(page).read_text(),
        re.MULTILINE,
    )
    assert shown
    for command, output in shown:
        assert run(*shlex.split(command)).stdout.strip() == output.strip()
