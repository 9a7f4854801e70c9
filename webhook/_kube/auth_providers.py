"""A kubeconfig's `auth-provider`, the forerunner of credential plugins: `oidc` and `gcp`."""

import math
import shlex
import time
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from webhook._kube import oidc
from webhook._kube.errors import CredentialsError
from webhook._kube.kubeconfig import AuthProvider
from webhook._kube.plugin import Issued, output_of
from webhook._model.times import parse_time
from webhook._rules.text import one_line

_MARGIN = 10  # kubectl's: a token with fewer seconds left counts as expired


class _GcloudCredential(Struct):
    access_token: str
    token_expiry: str = ""


class _GcloudAnswer(Struct):
    credential: _GcloudCredential


async def provided_token(provider: AuthProvider) -> Issued:
    """The provider's token. If that has expired, a new one, which `provider` then holds."""
    good_until = time.time() + _MARGIN
    try:
        match provider.name:
            case "oidc":
                return _issued(*await oidc.id_token(provider, good_until))
            case "gcp":
                return _issued(*await _access_token(provider.config, good_until))
        cause = "is retired: use an exec plugin"
    except KeyError as missing:
        cause = f"has no {missing.args[0]}, and no token that is still good"
    except (OSError, ValueError, msgspec.DecodeError) as error:
        cause = f"cannot renew its token: {str(error) or 'timed out'}"
    raise CredentialsError(one_line(f"the auth-provider {provider.name} {cause}", 400))


async def _access_token(config: dict[str, str], good_until: float) -> tuple[str, float]:
    def expiry() -> float:
        return parse_time(config.get("expiry", "")) or math.inf

    if not config.get("access-token") or expiry() < good_until:
        output = await output_of(config["cmd-path"], *shlex.split(config.get("cmd-args", "")))
        new = msgspec.json.decode(output, type=_GcloudAnswer).credential
        config.update({"access-token": new.access_token, "expiry": new.token_expiry})
    return config["access-token"], expiry()


def _issued(token: str, expiry: float) -> Issued:
    if not token.strip():  # we would go on as an anonymous user
        raise ValueError("the new one is empty")
    expires = None if expiry == math.inf else datetime.fromtimestamp(expiry, UTC)
    return Issued(token=token, expiration_timestamp=expires)
