"""The demo's script."""

import json

from webhook._model import names
from webhook._model.resources import NODES, SERVICES
from webhook._sandbox import sample
from webhook._sandbox.sandbox import Sandbox
from webhook._sandbox.stage import Stage

_RECORDS = (
    "kubectl -n shop get dnsendpoint api -o jsonpath="
    """'{range .spec.endpoints[*]}{.dnsName} {.recordType} {.targets}{"\\n"}{end}'"""
)


def give_tour(sandbox: Sandbox) -> None:
    stage = Stage(sandbox)
    for scene in (
        _cluster,
        _guarded_drain,
        _dry_run,
        _karpenter,
        _relabel,
        _what_if,
        _denial,
        _join,
        _last_node,
        _type_change,
    ):
        scene(stage)
    stage.say("\nEvery step did what it said. `nodeward sandbox` leaves this cluster up for you.")


def _events(namespace: str, name: str, reason: str) -> str:
    return (
        f"kubectl -n {namespace} get events"
        f" --field-selector involvedObject.name={name},reason={reason}"
        " -o custom-columns=REASON:.reason,MESSAGE:.message"
    )


def _exclude_label(node: str) -> str:
    label = names.EXCLUDE_LABEL.replace(".", r"\.")
    columns = f"NAME:.metadata.name,EXCLUDE:'.metadata.labels.{label}'"
    return f"kubectl get node {node} -o custom-columns={columns}"


def _cluster(stage: Stage) -> None:
    stage.step("Six nodes, and five Services whose traffic enters through them")
    stage.run("nodeward status -A", "shop/checkout", "current")


def _guarded_drain(stage: Stage) -> None:
    stage.step("A plain drain waits until the node is out of its load balancers")
    # nodeward has only just started, and trusts a node that it has seen serving for the delay.
    rehearsal = ("kubectl", "drain", "edge-3", "--dry-run=server")
    stage.sandbox.wait_for(
        "the other nodes to settle",
        lambda: "being taken out" in stage.sandbox.plane.run(*rehearsal).stderr,
    )
    with stage.hashes({"shop/api": 2, "shop/web": 4, "shop/legacy": 4}):
        stage.run("kubectl drain edge-3", "keeps its Pods for now", "node/edge-3 drained")
    stage.run(_exclude_label("edge-3"), names.DRAIN_VALUE)
    stage.say("An uncordon puts it back.")
    with stage.hashes({"shop/api": 3, "shop/web": 5, "shop/legacy": 5}):
        stage.run("kubectl uncordon edge-3", "uncordoned")
    stage.run_once_true(_exclude_label("edge-3"), "<none>")


def _dry_run(stage: Stage) -> None:
    stage.step("A dry-run cordon says what it would cost, and changes nothing")
    with stage.hashes({}):
        stage.run(
            "kubectl cordon edge-1 --dry-run=server", "shop/checkout would have no eligible nodes"
        )


def _karpenter(stage: Stage) -> None:
    stage.step("Karpenter marks a node for removal")
    with stage.hashes({"shop/web": 4, "shop/legacy": 4}):
        stage.run("kubectl taint node worker-1 karpenter.sh/disrupted:NoSchedule", "of 2 Services")
    stage.say("Each node has a verdict of its own.")
    stage.run_once_true("kubectl get nodeeligibilities", "RemovalTaint")


def _relabel(stage: Stage) -> None:
    stage.step("A relabel takes a node out of one Service's selector, and out of its DNS name")
    stage.run_once_true(_RECORDS, '["198.51.100.11","198.51.100.12","198.51.100.13"]')
    with stage.hashes({"shop/api": 2}):
        stage.run("kubectl label node edge-3 pool=general --overwrite", "shop/api 3 -> 2")
    stage.run_once_true(_RECORDS, '["198.51.100.11","198.51.100.12"]')
    stage.run("nodeward explain -n shop service/api", "NotSelected")


def _what_if(stage: Stage) -> None:
    stage.step("What if zone b goes? The answer's exit code can gate a script")
    stage.run(
        "nodeward simulate drain -l topology.kubernetes.io/zone=b",
        "games/lobby",
        "Breach",
        exit_code=1,
    )


def _denial(stage: Stage) -> None:
    stage.step("shop/api declares a minimum of 2, so --enforce denies this delete")
    with stage.hashes({}):
        stage.run("kubectl delete node edge-2", "denied the request", "minimum of 2", exit_code=1)


def _join(stage: Stage) -> None:
    stage.step("A node joins NotReady, and the join gate keeps it out of load balancers")
    joining = sample.node("worker-3", 23, "general", "c", ready=False)
    with stage.hashes({}):
        stage.run("kubectl create -f -", "created", stdin=json.dumps(joining))
        stage.run(_exclude_label("worker-3"), names.GATE_VALUE)
    stage.say("There is no kubelet here, so the demo now reports the node Ready.")
    with stage.hashes({"shop/web": 5, "shop/legacy": 5}):
        ready = {"status": {"conditions": sample.ready_condition(True)}}
        stage.sandbox.plane.api.call("PATCH", f"{NODES.path(name='worker-3')}/status", ready)
        stage.run_once_true(_exclude_label("worker-3"), "<none>")


def _last_node(stage: Stage) -> None:
    stage.step("A cordon takes a Local Service's last eligible node, but its traffic still flows")
    with stage.hashes({"games/lobby": 0, "shop/web": 4, "shop/legacy": 4}):
        stage.run(
            "kubectl cordon worker-2", "games/lobby would have no eligible nodes", "still served"
        )
    stage.run_once_true(_events("games", "lobby", "NoEligibleNodes"), "is cordoned")
    stage.say("Deleting that node is what would really hurt.")
    stage.run("kubectl delete node worker-2 --dry-run=server", "games/lobby", "no serving nodes")
    stage.run("nodeward simulate delete worker-2", "no serving nodes", "Breach", exit_code=1)


def _type_change(stage: Stage) -> None:
    stage.step("A Service stops being a LoadBalancer")
    with stage.hashes({"shop/legacy": None}):
        output = stage.run(
            """kubectl -n shop patch service legacy -p '{"spec":{"type":"ClusterIP"}}'"""
            " -o jsonpath='{.status}'",
            "gives up its load balancer at 203.0.113.12",
        )
    if '"ingress"' in output:
        stage.say("This API server left the ingress in place, so nodeward clears it.")
        stage.run_once_true(_events("shop", "legacy", "StaleIngressCleared"), "203.0.113.12")
    else:
        stage.say(
            "The API server cleared the ingress itself, not nodeward. Older ones leave it behind:"
            " try --kubernetes-version 1.22.4."
        )
    stage.run_once_true(_events("shop", "legacy", "LoadBalancerReleased"), "203.0.113.12")
    path = SERVICES.path("shop", "legacy")
    stage.sandbox.wait_for(
        "the ingress to go", lambda: not stage.sandbox.plane.api.get(path)["status"]["loadBalancer"]
    )
