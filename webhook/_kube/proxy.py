"""Which proxy kubectl would use. Python's own rules differ: they know no CIDR in `NO_PROXY`."""

import contextlib
import ipaddress
import os
from urllib.parse import SplitResult, urlsplit

from webhook._kube.kubeconfig import Cluster

_SCHEMES = ("http", "https", "socks5", "socks5h")
_LOOPBACK = ("127.0.0.0/8", "::1")


def proxy_for(cluster: Cluster) -> SplitResult | None:
    if cluster.proxy_url:
        return _parse("proxy-url", cluster.proxy_url)
    server = urlsplit(cluster.server)
    variable = f"{server.scheme.upper()}_PROXY"
    proxy = _environment(variable)
    if not proxy or _is_exempt(server):
        return None
    return _parse(variable, proxy if "://" in proxy else f"http://{proxy}")


def _environment(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _parse(origin: str, text: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in _SCHEMES and url.hostname and url.port != 0:
            return url
    # The value is not shown, because it may hold a password.
    raise ValueError(f"{origin} must be an http://, https:// or socks5:// URL")


def _is_exempt(server: SplitResult) -> bool:
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    entries = [*_LOOPBACK, *_environment("NO_PROXY").lower().split(",")]
    return host == "localhost" or any(_covers(entry.strip(), host, port) for entry in entries)


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a CIDR, an address or a domain. The last two may name a port."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*")  # after that, a leading dot means subdomains only
        return bool(domain) and (host == domain or host.endswith(f".{domain.removeprefix('.')}"))
    try:
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
