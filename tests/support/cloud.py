"""Kubernetes' own service controller, keeping classic ELBs in moto's imitation of AWS.

1.25 is the newest kube-controller-manager tried that still has the AWS provider built in. It runs
against any API server here. Everything stays on loopback: see `Cloud._environment`.
"""

import asyncio
import contextlib
import http.client
import random
import sys
import time
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree

from aiohttp import web

from tests.support.objects import node
from tests.support.proxies import _InThread, _while
from tests.support.waiting import eventually
from webhook._sandbox.process import Process, free_port
from webhook._sandbox.programs import control_plane_programs

NODES = ("n1", "n2", "n3", "n4")  # each has an instance
REGION, ZONE = "us-east-1", "us-east-1a"
_EC2, _ELB = "ec2", "elasticloadbalancing"
_VERSIONS = {_EC2: "2016-11-15", _ELB: "2012-06-01"}
_CLUSTER_TAG = {"Tag.1.Key": "kubernetes.io/cluster/test", "Tag.1.Value": "owned"}
_CHANGES_NODES = ("RegisterInstancesWithLoadBalancer", "DeregisterInstancesFromLoadBalancer")
_ERROR = "<Error><Code>AccessDenied</Code><Message>{}</Message></Error>"
_REFUSALS = {
    _VERSIONS[_EC2]: f"<Response><Errors>{_ERROR}</Errors></Response>",
    _VERSIONS[_ELB]: f"<ErrorResponse>{_ERROR}</ErrorResponse>",
}


class Cloud(_InThread):
    """The controller's calls pass through this to moto. Set its fields at any time."""

    def __init__(self, plane):
        self._plane, self._moto_port = plane, free_port()
        self._processes = []
        self._instances = {}  # by node
        self._in_flight = 0
        self.strays = []  # requests for anywhere else, none of which is forwarded
        self.reset()

    def reset(self):
        self.latency = lambda action: 0  # seconds before a call takes effect
        self.hang = lambda action: False  # the call waits for as long as this is true
        self.refuse = lambda action: None  # a message to fail the call with
        self.calls = []  # the action of each, as it arrives
        self.history = []  # when, the load balancer, and its nodes after each change

    def be_uneven(self, longest, seed):
        lengths = random.Random(seed)
        self.latency = lambda action: longest * lengths.random() ** 2

    @contextlib.contextmanager
    def running(self):
        try:
            with self:
                moto = ["-m", "moto.server", "--host=127.0.0.1", f"--port={self._moto_port}"]
                self._spawn("moto", [sys.executable, *moto])
                programs = control_plane_programs("1.25.3")
                eventually(self._moto_listens, timeout=120)
                self._start_controller(programs, *self._create_instances())
                yield self
        finally:
            for process in self._processes:
                process.kill()

    def check(self):
        for process in self._processes:
            process.check()
        assert not self.strays

    def node(self, name, labels=None, **options):
        manifest = node(name, labels, **options)
        manifest["spec"]["providerID"] = f"aws:///{ZONE}/{self._instances[name]}"
        return manifest

    def registered(self, service):
        """The nodes in a stored Service's load balancer, or None if it has none yet."""
        return self._registered(balancer_name(service))

    def wait_idle(self, quiet=0.4):
        """The controller makes a resync's calls back to back, so a pause means that it is done."""
        count, since = None, 0.0

        def idle():
            nonlocal count, since
            self.check()
            if self._in_flight or count != len(self.calls):
                count, since = len(self.calls), time.monotonic()
            return time.monotonic() - since > quiet

        eventually(idle, timeout=60)

    # Starting

    def _environment(self):
        """Made-up credentials, no metadata service, and ourselves as the proxy for all else.

        Go sends nothing for loopback to a proxy, so whatever does arrive that way is a stray.
        """
        here = f"http://127.0.0.1:{self.port}"
        return {
            "HOME": str(self._plane.folder),
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HTTP_PROXY": here,
            "HTTPS_PROXY": here,
            "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
        }

    def _spawn(self, name, command):
        log = self._plane.folder / f"{name}.log"
        self._processes.append(Process(name, command, log, self._environment()))

    def _moto_listens(self):
        self.check()
        connection = http.client.HTTPConnection("127.0.0.1", self._moto_port)
        with contextlib.suppress(ConnectionError), contextlib.closing(connection):
            connection.connect()
            return True

    def _create_instances(self):
        """Returns their VPC and their subnet."""
        (vpc,) = self._ask(_EC2, "CreateVpc", {"CidrBlock": "10.0.0.0/16"}, "vpcId")
        where = {"VpcId": vpc, "CidrBlock": "10.0.0.0/24", "AvailabilityZone": ZONE}
        (subnet,) = self._ask(_EC2, "CreateSubnet", where, "subnetId")
        # The controller puts a load balancer only in a subnet with a route to a gateway.
        (gateway,) = self._ask(_EC2, "CreateInternetGateway", {}, "internetGatewayId")
        (table,) = self._ask(_EC2, "CreateRouteTable", {"VpcId": vpc}, "routeTableId")
        route = {"RouteTableId": table, "DestinationCidrBlock": "0.0.0.0/0", "GatewayId": gateway}
        self._ask(_EC2, "CreateRoute", route)
        self._ask(_EC2, "AssociateRouteTable", {"RouteTableId": table, "SubnetId": subnet})
        count = {"MinCount": len(NODES), "MaxCount": len(NODES)}
        wanted = {"ImageId": "ami-00000000", "SubnetId": subnet, **count}
        instances = self._ask(_EC2, "RunInstances", wanted, "instanceId")
        self._instances = dict(zip(NODES, instances, strict=True))
        tagged = {f"ResourceId.{n}": each for n, each in enumerate([subnet, *instances], start=1)}
        self._ask(_EC2, "CreateTags", tagged | _CLUSTER_TAG)
        return vpc, subnet

    def _start_controller(self, programs, vpc, subnet):
        # Given all of the first four, the provider has nothing to ask a metadata service.
        config = (
            f"[Global]\nZone={ZONE}\nVPC={vpc}\nSubnetID={subnet}\nKubernetesClusterID=test\n"
            "DisableSecurityGroupIngress=true\n"
        )
        for name in (_EC2, _ELB, "autoscaling", "kms"):
            config += (
                f'[ServiceOverride "{name}"]\nService={name}\nRegion={REGION}\n'
                f"SigningRegion={REGION}\nURL=http://127.0.0.1:{self.port}\n"
            )
        path = self._plane.folder / "cloud.conf"
        path.write_text(config)
        self._spawn(
            "service-controller",
            [
                programs / "kube-controller-manager",
                f"--kubeconfig={self._plane.kubeconfig}",
                "--secure-port=0",
                "--leader-elect=false",
                "--controllers=service",
                "--cloud-provider=aws",
                f"--cloud-config={path}",
                "--configure-cloud-routes=false",
            ],
        )

    # Talking to moto

    def _post(self, body, authorization):
        headers = {
            "Authorization": authorization,
            "Content-Type": "application/x-www-form-urlencoded",
        }
        connection = http.client.HTTPConnection("127.0.0.1", self._moto_port, timeout=120)
        with contextlib.closing(connection):
            connection.request("POST", "/", body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def _ask(self, api, action, parameters, tag="none"):
        """The text of each element with that tag, or None if there is no such load balancer."""
        body = urlencode({"Action": action, "Version": _VERSIONS[api], **parameters})
        # moto picks the API by this header, and checks no signature.
        scope = f"AWS4-HMAC-SHA256 Credential=test/20200101/{REGION}/{api}/aws4_request"
        status, answer = self._post(body, scope)
        if b"LoadBalancerNotFound" in answer:
            return None
        assert status == 200, answer
        return [each.text for each in ElementTree.fromstring(answer).iterfind(f".//{{*}}{tag}")]

    def _registered(self, balancer):
        named = {"LoadBalancerNames.member.1": balancer}
        found = self._ask(_ELB, "DescribeLoadBalancers", named, "InstanceId")
        return found and sorted(name for name, each in self._instances.items() if each in found)

    def _forward(self, form, body, authorization):
        answer = self._post(body, authorization)
        action, balancer = form["Action"], form.get("LoadBalancerName")
        if action == "CreateLoadBalancer":
            # AWS gives a new one a health check. moto does not, which crashes the controller.
            check = {"Target": "TCP:80", "Interval": 30, "Timeout": 5}
            check |= {"HealthyThreshold": 10, "UnhealthyThreshold": 2}
            parameters = {f"HealthCheck.{key}": value for key, value in check.items()}
            self._ask(_ELB, "ConfigureHealthCheck", {"LoadBalancerName": balancer, **parameters})
        elif action in _CHANGES_NODES:
            self.history.append((time.monotonic(), balancer, self._registered(balancer)))
        return answer

    # The proxy

    @contextlib.asynccontextmanager
    async def serve(self):
        self._one_at_a_time = asyncio.Lock()  # or the history could be out of order
        runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, self._listener).start()
        yield
        await runner.cleanup()

    async def _handle(self, request):
        if request.method != "POST" or request.host != f"127.0.0.1:{self.port}":
            self.strays.append(f"{request.method} {request.host}")
            return web.Response(status=403)
        body = await request.read()
        form = dict(parse_qsl(body.decode()))
        self.calls.append(action := form["Action"])
        self._in_flight += 1
        try:
            await asyncio.sleep(self.latency(action))
            await _while(lambda: self.hang(action))
            if message := self.refuse(action):
                return web.Response(status=403, text=_REFUSALS[form["Version"]].format(message))
            async with self._one_at_a_time:
                status, answer = await asyncio.to_thread(
                    self._forward, form, body, request.headers["Authorization"]
                )
            return web.Response(status=status, body=answer)
        finally:
            self._in_flight -= 1


def balancer_name(service):
    return ("a" + service["metadata"]["uid"].replace("-", ""))[:32]
