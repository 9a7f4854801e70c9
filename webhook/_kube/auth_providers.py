"""A kubeconfig's `auth-provider`, the forerunner of credential plugins: `oidc` and `gcp`."""

import base64
import logging
import math
import shlex
import shutil
import tempfile
import time
import urllib.parse
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import msgspec
import yaml
from msgspec import Struct

from webhook._kube.errors import CredentialsError
from webhook._kube.kubeconfig import AuthProvider
from webhook._kube.pems import Pems, client_context, read_pem
from webhook._kube.plugin import Issued, output_of
from webhook._model.times import parse_time
from webhook._rules.text import one_line

log = logging.getLogger(__name__)

_MARGIN = 10  # kubectl's: a token with fewer seconds left counts as expired
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class _Claims(Struct):
    exp: float = math.inf


class _Discovery(Struct):
    token_endpoint: str


class _Refreshed(Struct):
    id_token: str
    refresh_token: str = ""  # or the old one stays good


class _GcloudCredential(Struct):
    access_token: str
    token_expiry: str = ""


class _GcloudAnswer(Struct):
    credential: _GcloudCredential


async def provided_token(provider: AuthProvider) -> Issued:
    """The provider's token. If that has expired, a new one, which `provider` then holds."""
    try:
        match provider.name:
            case "oidc":
                return await _oidc(provider)
            case "gcp":
                return await _gcp(provider.config)
        cause = "is retired: use an exec plugin"
    except KeyError as missing:
        cause = f"has no {missing.args[0]}, and no token that is still good"
    except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
        cause = f"cannot renew its token: {str(error) or 'timed out'}"
    raise CredentialsError(one_line(f"the auth-provider {provider.name} {cause}", 400))


async def _gcp(config: dict[str, str]) -> Issued:
    def expiry() -> float:
        return parse_time(config.get("expiry", "")) or math.inf

    if "access-token" not in config or expiry() < time.time() + _MARGIN:
        output = await output_of(config["cmd-path"], *shlex.split(config.get("cmd-args", "")))
        new = msgspec.json.decode(output, type=_GcloudAnswer).credential
        config.update({"access-token": new.access_token, "expiry": new.token_expiry})
    return _issued(config["access-token"], expiry())


async def _oidc(provider: AuthProvider) -> Issued:
    config = provider.config
    if _expiry(config.get("id-token", "")) < time.time() + _MARGIN:
        new, used = await _refresh(config), config["refresh-token"]
        tokens = {"id-token": new.id_token, "refresh-token": new.refresh_token or used}
        config.update(tokens)
        try:
            _save(provider.file, used, tokens)
        except (OSError, yaml.YAMLError, LookupError, TypeError) as error:
            # The text of a YAML error could quote a secret.
            cause = error if isinstance(error, OSError) else "the kubeconfig has changed"
            log.warning("cannot save the refreshed oidc tokens", extra={"error": cause})
    return _issued(config["id-token"], _expiry(config["id-token"]))


def _expiry(id_token: str) -> float:
    try:
        claims = base64.urlsafe_b64decode(id_token.split(".")[1] + "==")
        return msgspec.json.decode(claims, type=_Claims).exp
    except (IndexError, ValueError, msgspec.DecodeError):
        return 0


def _issued(token: str, expiry: float) -> Issued:
    expires = None if expiry == math.inf else datetime.fromtimestamp(expiry, UTC)
    return Issued(token=token, expiration_timestamp=expires)


async def _refresh(config: dict[str, str]) -> _Refreshed:
    issuer, client = config["idp-issuer-url"].rstrip("/"), config["client-id"]
    form, headers = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}, {}
    if secret := config.get("client-secret"):  # RFC 6749, 2.3.1
        pair = ":".join(map(urllib.parse.quote_plus, (client, secret)))
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    else:
        form["client_id"] = client
    field = "idp-certificate-authority"
    authority = read_pem(field, config.get(field, ""), config.get(f"{field}-data", ""))
    connector = aiohttp.TCPConnector(ssl=client_context(Pems(authority), verify=True))
    async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, trust_env=True) as http:
        found = await _body(await http.get(_https(f"{issuer}/.well-known/openid-configuration")))
        url = _https(msgspec.json.decode(found, type=_Discovery).token_endpoint)
        answer = await http.post(url, data=form, headers=headers, allow_redirects=False)
        return msgspec.json.decode(await _body(answer), type=_Refreshed)


def _https(url: str) -> str:
    if not url.startswith("https://"):
        raise ValueError(f"nodeward sends no secret to {url}")
    return url


async def _body(response: aiohttp.ClientResponse) -> bytes:
    body = await response.read()
    if not response.ok:
        raise ValueError(f"{response.url} answered {response.status}: {body.decode('latin-1')}")
    return body


def _save(kubeconfig: str, used: str, tokens: dict[str, str]) -> None:
    """An issuer may accept each refresh token only once, so kubectl needs the next one too."""
    file = Path(kubeconfig).resolve()
    document = yaml.safe_load(file.read_bytes())
    for entry in document["users"]:
        config = ((entry.get("user") or {}).get("auth-provider") or {}).get("config") or {}
        if config.get("refresh-token") == used:
            config.update(tokens)
    with tempfile.TemporaryDirectory(dir=file.parent) as private:
        new = Path(private, file.name)
        new.write_text(yaml.safe_dump(document, sort_keys=False))
        shutil.copymode(file, new)
        new.replace(file)
