"""What needs no API server to decide: the choice of proxy, and what must never be sent or shown."""

import pytest

from webhook._kube.credentials import Credentials
from webhook._kube.kubeconfig import Cluster, Target, User, find_target
from webhook._kube.proxy import proxy_for
from webhook._model.errors import NodewardError


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("10.96.0.1", "10.96.0.0/12", False),
        ("10.112.0.1", "10.96.0.0/12", True),
        ("10.96.0.1", "10.96.0.1:443", False),
        ("10.96.0.1:6443", "10.96.0.1:443", True),
        ("10.96.0.1", "0.1", True),
        ("[fd00::1]", "10.0.0.0/8,fd00::/64", False),
        ("[fd00::1]:6443", "[fd00::1]:6443", False),
        ("[fd00::1]", "fd00::1", False),
        ("api.example.com", "EXAMPLE.com", False),
        ("api.example.com", "*.example.com", False),
        ("example.com", ".example.com", True),
        ("notexample.com", "example.com,,", True),
        ("example.com", "*", False),
        ("localhost", "", False),
        ("[::1]", "", False),
    ],
)
def test_no_proxy(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example.com:3128")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("no_proxy", no_proxy)
    assert bool(proxy_for(Cluster(server=f"https://{server}"))) == proxied


async def test_plain_http_carries_the_impersonation_and_no_secret():
    user = User(token="secret", as_user="viewer")
    credentials = Credentials(Target("test", Cluster(server="http://localhost"), user, "default"))
    await credentials.load()
    assert credentials.headers == [("Impersonate-User", "viewer")]


def test_a_syntax_error_gives_the_line_and_not_its_text(tmp_path):
    (tmp_path / "config").write_text("users:\n- user:\n    token: hunter2: x\n")
    with pytest.raises(NodewardError, match="config, line 3: mapping values") as refused:
        find_target(str(tmp_path / "config"), None)
    assert "hunter2" not in str(refused.value)


def test_a_pod_on_an_ipv6_cluster(monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    assert find_target(None, None).cluster.server == "https://[fd00::1]:443"
