"""Each kubeconfig goes to the real kubectl and to nodeward, and the API server says who came."""

import asyncio
import base64
import json
import os
import pty
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID

from tests.support.proxies import Issuer, Tunnel
from webhook._kube import adapter, kubeconfig
from webhook._kube.client import connect
from webhook._kube.errors import ApiError, CredentialsError, UnreachableError
from webhook._kube.oidc import provided_token
from webhook._model.errors import NodewardError
from webhook._model.resources import WEBHOOK_CONFIGURATIONS
from webhook._sandbox.process import free_port
from webhook._tls import pki

EXEC = "client.authentication.k8s.io/v1"
REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
ACCOUNT = "system:serviceaccount:default:reader"
DAY = timedelta(days=1)


async def whoami(client):
    reply = await client.request(
        "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", REVIEW
    )
    return reply.json()["status"]["userInfo"]


def encoded(data):
    return base64.b64encode(data).decode()


class Home:
    """A folder with a kubeconfig and the files that it names. Commands run somewhere else."""

    def __init__(self, plane, folder):
        self.plane, self.folder, self.token = plane, folder, plane.api.token
        self.path = folder / "config"
        self.write("ca.crt", plane.authority.certificate_pem)

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def configure(self, user, cluster=None, name="config"):
        cluster = {"server": self.plane.url, "certificate-authority": "ca.crt", **(cluster or {})}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        }
        self.write(name, yaml.safe_dump(config))

    def issue(self):
        now, purpose = datetime.now(UTC), ExtendedKeyUsageOID.CLIENT_AUTH
        pair = pki.issue(self.plane.authority, ["client"], DAY, now, purpose)
        self.write("client.crt", pair.certificate_pem)
        self.write("client.key", pair.key_pem)
        return pair

    def plugin(self, script="cat $HERE/answer", **fields):
        self.write("plugin", f"#!/bin/sh\n{script}\n")
        (self.folder / "plugin").chmod(0o755)
        env = [{"name": "HERE", "value": str(self.folder)}]
        plugin = {"apiVersion": EXEC, "command": "./plugin", "args": None, "env": env}
        return {"exec": plugin | {"interactiveMode": "IfAvailable", **fields}}

    def answer(self, **status):
        answer = {"apiVersion": EXEC, "kind": "ExecCredential", "status": status}
        self.write("answer", json.dumps(answer))

    def run(self, *command, stdin=subprocess.DEVNULL):
        env = os.environ | {"KUBERC": "off", "PATH": self.plane.env["PATH"]}
        return subprocess.run(command, env=env, stdin=stdin, capture_output=True, text=True)

    def kubectl(self):
        result = self.run("kubectl", "auth", "whoami", "-o=json")
        print(result.stderr)  # shown if the test fails
        return None if result.returncode else json.loads(result.stdout)["status"]["userInfo"]

    def nodeward(self):
        async def ask():
            async with connect(None, None) as client:
                return await whoami(client)

        return asyncio.run(ask())

    def agreed(self):
        """The user's name, once both have come as the very same user."""
        ours = self.nodeward()
        assert ours == self.kubectl()
        return ours["username"]

    def refusal(self):
        """Why nodeward refuses, once kubectl has refused too."""
        assert self.kubectl() is None
        with pytest.raises(NodewardError) as refused:
            self.nodeward()
        assert "\n" not in str(refused.value)
        return str(refused.value)


@pytest.fixture
def home(_cluster, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    return Home(_cluster.plane, tmp_path)


@pytest.fixture(scope="module")
def other_token(_cluster):
    _cluster.kubectl("create", "serviceaccount", "reader")
    yield _cluster.kubectl("create", "token", "reader").stdout.strip()
    _cluster.kubectl("delete", "serviceaccount", "reader")


@pytest.fixture
def tunnel(home):
    with Tunnel(home.plane.api.port) as tunnel:
        yield tunnel


@pytest.fixture
def _recheck_at_once(monkeypatch):
    monkeypatch.setattr(adapter, "_RECHECK", 0)


def test_impersonation(home):
    extra = {"example.com/scope": ["a", "b"]}
    who = {"as": "zoë", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    home.configure({"token": home.token, **who})
    assert home.agreed() == "zoë"
    groups = ["dev", "ops", "system:authenticated"]
    assert home.nodeward() == {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}


def test_uninstall_is_forbidden_to_an_impersonated_viewer(cluster, home):
    cluster.stop_servers()
    cluster.register(free_port())
    home.configure({"token": home.token, "as": "viewer"})
    for command in ("kubectl delete mutatingwebhookconfiguration nodeward", "nodeward uninstall"):
        result = home.run(*command.split())
        assert (result.returncode, 'User "viewer" cannot' in result.stderr) == (1, True), result
    assert all(cluster.find(each.path(name="nodeward")) for each in WEBHOOK_CONFIGURATIONS)


def test_which_credential_counts(home, other_token):
    pair = home.issue()
    home.write("token", f"{other_token}\r\n")
    home.answer(token=other_token)
    files = {"client-certificate": "client.crt", "client-key": "client.key"}
    data = {
        "client-certificate-data": encoded(pair.certificate_pem),
        "client-key-data": encoded(pair.key_pem),
    }
    for user, expected in [
        ({"tokenFile": "token"}, ACCOUNT),
        ({"tokenFile": "token", "token": home.token}, ACCOUNT),
        (files, "nodeward"),
        (data, "nodeward"),
        (home.plugin(), ACCOUNT),
        (home.plugin() | {"token": home.token}, "admin"),
        (home.plugin() | files, "nodeward"),
    ]:
        home.configure(user)
        assert home.agreed() == expected, user

    home.answer(
        clientCertificateData=pair.certificate_pem.decode(), clientKeyData=pair.key_pem.decode()
    )
    home.configure(home.plugin())
    assert home.agreed() == "nodeward"


EXPIRED = f"e30.{encoded(json.dumps({'exp': 1}).encode()).rstrip('=')}.x"


@pytest.fixture
def issuer(home, other_token):
    with Issuer(home.plane, other_token) as issuer:
        yield issuer


def oidc(home, issuer, **changes):
    config = {
        "client-id": "c",
        "client-secret": "s+/",
        "id-token": EXPIRED,
        "idp-certificate-authority": str(home.folder / "ca.crt"),
        "idp-issuer-url": issuer.url,
        "refresh-token": issuer.refresh_token,
    } | {key.replace("_", "-"): value for key, value in changes.items()}
    config = {key: value for key, value in config.items() if value}
    home.configure({"auth-provider": {"name": "oidc", "config": config}})


def test_an_oidc_token_is_used_until_it_expires(home, issuer, other_token):
    oidc(home, issuer, id_token=other_token)
    assert home.agreed() == ACCOUNT
    assert issuer.clients == []


def test_a_refresh_changes_only_the_tokens_and_kubectl_can_go_on(home, issuer, other_token):
    oidc(home, issuer)
    kept = '# é\nextensions: [{name: "012345678901", extension: {a: "y"}}]\n'
    home.write("config", before := kept + home.path.read_text())
    home.path.rename(real := home.folder / "real")
    home.path.symlink_to(real)
    real.chmod(0o640)
    assert home.agreed() == ACCOUNT
    assert len(issuer.clients) == 1
    after = before.replace(EXPIRED, f'"{other_token}"').replace(": r0", ': "r1"')
    assert real.read_text() == after
    assert home.path.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640

    real.write_text(real.read_text().replace(other_token, EXPIRED))
    assert home.kubectl()["username"] == ACCOUNT
    ours, kubectls = issuer.clients
    assert ours == kubectls


async def test_a_refresh_token_that_kubectl_has_since_used_is_not_sent(home, issuer, other_token):
    oidc(home, issuer, id_token=None)
    provider = kubeconfig.find_target(None, None).user.auth_provider
    assert home.kubectl()["username"] == ACCOUNT
    home.write("config", home.path.read_text().replace(other_token, EXPIRED))
    assert (await provided_token(provider)).token == other_token
    assert len(issuer.clients) == 2


def test_an_empty_token_is_never_taken_for_none(home):
    with Issuer(home.plane, "") as issuer:
        oidc(home, issuer)
        with pytest.raises(CredentialsError, match=r"the new one is empty$"):
            home.nodeward()


def test_a_public_oidc_client_needs_no_secret(home, issuer):
    oidc(home, issuer, client_secret=None)
    assert home.agreed() == ACCOUNT
    assert issuer.clients == ["c"]


def test_tokens_that_cannot_be_saved_are_still_used(home, issuer, caplog):
    oidc(home, issuer)
    issuer.on_refresh = home.path.unlink
    assert home.nodeward()["username"] == ACCOUNT
    assert "cannot save the refreshed oidc tokens" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"refresh_token": None}, "oidc has no refresh-token"),
        ({"refresh_token": "used"}, "/token answered 400: invalid_grant"),
        ({"idp_certificate_authority": None}, "certificate verify failed"),
        ({"idp_issuer_url": "http://127.0.0.1:1"}, "trusts no secret to http://127.0.0.1:1"),
    ],
)
def test_a_refresh_that_fails_names_its_cause(home, issuer, changes, cause):
    oidc(home, issuer, **changes)
    before = home.path.read_bytes()
    refusal = home.refusal()
    assert cause in refusal
    assert "used" not in refusal  # the issuer quotes the token
    assert home.path.read_bytes() == before


def test_several_files_as_people_save_them(home, other_token, monkeypatch):
    home.write("empty", "")
    home.write("nulls", "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: ''\n")
    home.configure({"token": home.token, "as": "viewer"}, name="last")
    home.configure({"token": other_token})
    text = home.path.read_text()
    names = ("empty", "missing", "nulls", "config", "last")
    monkeypatch.setenv("KUBECONFIG", "::".join(str(home.folder / name) for name in names))
    for content in (
        text.encode(),
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        json.dumps(yaml.safe_load(text), indent="\t").encode(),
    ):
        home.write("config", content)
        assert home.agreed() == ACCOUNT


def test_a_plugin_is_told_what_kubectl_tells_it(home):
    home.answer(token=home.token)
    script = "echo $KUBERNETES_EXEC_INFO >> $HERE/told; cat $HERE/answer"
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    cluster = {"tls-server-name": "localhost", "extensions": [extension]}
    for provide in (True, False):
        home.write("told", "")
        home.configure(home.plugin(script, provideClusterInfo=provide), cluster)
        assert home.agreed() == "admin"
        ours, theirs = map(json.loads, (home.folder / "told").read_text().splitlines())
        assert (ours, "cluster" in ours["spec"]) == (theirs, provide)


def test_a_plugin_prompts_on_the_terminal(home):
    home.answer(token=home.token)
    script = 'echo "PIN?" >&2; read pin; [ "$pin" = 1234 ] && cat $HERE/answer'
    home.configure(home.plugin(script, interactiveMode="Always"))
    keyboard, terminal = pty.openpty()
    for command in ("kubectl auth whoami", "nodeward status"):
        os.write(keyboard, b"1234\n")
        result = home.run(*command.split(), stdin=terminal)
        assert (result.returncode, result.stderr.splitlines()[0]) == (0, "PIN?"), result
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("script", "fields", "cause"),
    [
        ("cat $HERE/answer; exit 3", {}, "exited with 3"),
        ("echo hello", {}, "printed no ExecCredential"),
        ("sed s/token/other/ $HERE/answer", {}, "gave neither a token nor a certificate"),
        ("sed s/v1/v2/ $HERE/answer", {}, "answered in client.authentication.k8s.io/v2"),
        ("", {"command": "./absent", "installHint": "Get\nit."}, "absent was not found. Get it"),
        ("", {"command": "./answer"}, "cannot be run: Permission denied"),
        ("cat $HERE/answer", {"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
def test_a_failed_plugin_never_goes_on_as_anonymous(home, script, fields, cause):
    home.answer(token=home.token)
    home.configure(home.plugin(script, **fields))
    assert cause in home.refusal()


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"tokenFile": "absent"}, {}, "absent: No such file or directory"),
        ({"tokenFile": "empty"}, {}, "empty is empty"),
        ({"token": "a\nb"}, {}, "Authorization has a line break"),
        ({"token": ["a"]}, {}, "Expected `str`, got `array` - at `$.users[0].user.token`"),
        ({"token": "a", "username": "b"}, {}, "both token and username"),
        ({"token": "a", "as-groups": ["x"]}, {}, 'need a user in "as"'),
        ({"client-certificate": "ca.crt"}, {}, "has no client-key"),
        ({"client-certificate": "ca.crt", "client-key": "ca.crt"}, {}, "not a matching"),
        ({"auth-provider": {"name": "azure"}}, {}, "azure is retired"),
        ({"auth-provider": {"name": "gcp"}}, {}, "gcp is retired"),
        ({"auth-provider": {"name": "oidc"}}, {}, "oidc has no idp-issuer-url"),
        (None, {"certificate-authority": "config"}, "not a PEM certificate"),
        (None, {"certificate-authority": None}, "certificate verify failed"),
        (None, {"tls-server-name": "another"}, "not valid for 'another'"),
        (None, {"insecure-skip-tls-verify": True}, "both certificate-authority and insecure"),
        (None, {"proxy-url": "ftp://127.0.0.1"}, "proxy-url must be an http://"),
    ],
)
def test_what_kubectl_refuses_is_refused_with_its_cause(home, user, cluster, cause):
    home.write("empty", "\n")
    home.configure(user or {"token": home.token}, cluster)
    assert cause in home.refusal()


def test_an_encrypted_key_is_refused_without_a_prompt(home):
    locked = BestAvailableEncryption(b"password")
    home.write(
        "client.key", home.issue().key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, locked)
    )
    home.configure({"client-certificate": "client.crt", "client-key": "client.key"})
    assert home.refusal().endswith("the client key must not be encrypted")


async def test_an_inline_key_is_left_in_no_file(home, monkeypatch):
    (scratch := home.folder / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    pair = home.issue()
    certificate, key = encoded(pair.certificate_pem), encoded(pair.key_pem)
    home.configure({"client-certificate-data": certificate, "client-key-data": key})
    async with connect(None, None) as client:
        assert (await whoami(client))["username"] == "nodeward"
        assert list(scratch.iterdir()) == []


def test_a_user_that_no_file_defines_is_refused(home):
    home.configure({"token": home.token})
    home.write("config", home.path.read_text().replace("user: u", "user: typo"))
    assert home.refusal().endswith('it has no user "typo"')


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_proxy_url(home, tunnel, scheme):
    server = f"https://localhost:{home.plane.api.port}"
    proxy = f"{scheme}://127.0.0.1:{tunnel.port}"
    home.configure({"token": home.token}, {"server": server, "proxy-url": proxy})
    assert home.agreed() == "admin"
    assert tunnel.asked == [(scheme, "localhost")] * 2

    proxy = f"{scheme}://user:secret@127.0.0.1:{free_port()}"
    home.configure({"token": home.token}, {"server": server, "proxy-url": proxy})
    refusal = home.refusal()
    assert ("cannot reach the API server" in refusal, "secret" in refusal) == (True, False)


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("0.0.0.0", "10.96.0.0/12", True),
        ("0.0.0.0", "example.com, 0.0.0.0/12", False),
        ("0.0.0.0", "0.0.0.0:1", True),
        ("127.0.0.1", "", False),
    ],
)
def test_proxy_variables(home, tunnel, monkeypatch, host, no_proxy, proxied):
    # 0.0.0.0 leads to this machine's loopback, and yet is not exempt from proxies as loopback is.
    cluster = {"server": f"https://{host}:{home.plane.api.port}", "tls-server-name": "localhost"}
    home.configure({"token": home.token}, cluster)
    monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{tunnel.port}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert home.agreed() == "admin"
    assert tunnel.asked == [("http", host)] * 2 * proxied


@pytest.mark.usefixtures("_recheck_at_once")
async def test_a_plugin_runs_again_only_on_expiry_or_rejection(home, other_token):
    def runs():
        return len((home.folder / "runs").read_text())

    home.configure(home.plugin("echo >> $HERE/runs; cat $HERE/answer"))
    home.answer(token=home.token, expirationTimestamp="2001-01-01T00:00:00Z")
    async with connect(None, None) as client:
        home.write("answer", "")
        with pytest.raises(CredentialsError, match="printed no ExecCredential"):
            await whoami(client)

        home.answer(token="revoked")
        with pytest.raises(ApiError, match="401"):
            await whoami(client)
        assert runs() == 3

        home.answer(token=other_token)
        users = [*await asyncio.gather(*(whoami(client) for _ in range(5))), await whoami(client)]
        assert ({user["username"] for user in users}, runs()) == ({ACCOUNT}, 4)


@pytest.mark.usefixtures("_recheck_at_once")
async def test_a_rotated_client_certificate_is_used_once_it_is_whole(home, caplog):
    async def presented():
        return (await whoami(client))["extra"]["authentication.kubernetes.io/credential-id"]

    old = home.issue()
    home.configure({"client-certificate": "client.crt", "client-key": "client.key"})
    async with connect(None, None) as client:
        before = await presented()
        new = home.issue()
        home.write("client.key", old.key_pem)
        assert [await presented(), await presented()] == [before, before]
        assert caplog.messages == ["keeping the last credentials"]
        home.write("client.key", new.key_pem)
        assert await presented() != before


@pytest.mark.usefixtures("_recheck_at_once")
@pytest.mark.parametrize("in_pod", [True, False])
async def test_the_ca_and_the_token_follow_their_files(home, other_token, monkeypatch, in_pod):
    home.write("token", home.token)
    home.write("namespace", "mine")
    home.configure({"tokenFile": "token"})
    if in_pod:
        monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", home.folder)
        monkeypatch.delenv("KUBECONFIG")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(home.plane.api.port))
    async with connect(None, None) as client:
        assert client.namespace == ("mine" if in_pod else "default")
        assert (await whoami(client))["username"] == "admin"

        stranger = pki.new_authority(DAY, datetime.now(UTC)).certificate_pem
        home.write("ca.crt", stranger)
        with pytest.raises(UnreachableError, match="certificate verify failed"):
            await whoami(client)

        home.write("ca.crt", stranger + home.plane.authority.certificate_pem)
        home.write("token", other_token)
        assert (await whoami(client))["username"] == ACCOUNT

        home.write("ca.crt", "")
        home.write("token", "")
        assert (await whoami(client))["username"] == ACCOUNT
