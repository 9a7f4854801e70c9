"""Running a kubeconfig's credential plugin, by the ExecCredential protocol."""

import asyncio
import base64
import contextlib
import os
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

import msgspec

from webhook._kube.errors import CredentialsError
from webhook._kube.kubeconfig import Cluster, Exec
from webhook._model.resources import Json
from webhook._model.wire import Shape

_TIMEOUT = 300  # long enough for a person to log in with a browser
_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(Shape):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(Shape):
    api_version: str
    status: Issued


async def run_plugin(plugin: Exec, cluster: Cluster, authority: bytes) -> Issued:
    try:
        return _parse(plugin, await _output(plugin, cluster, authority))
    except TimeoutError:
        cause = f"gave no answer in {_TIMEOUT}s"
    except FileNotFoundError:
        cause = " ".join(f"was not found. {plugin.install_hint}".split()).removesuffix(".")
    except OSError as error:
        cause = f"cannot be run: {error.strerror}"
    except msgspec.DecodeError as error:
        cause = f"printed no ExecCredential: {error}"
    except ValueError as error:
        cause = str(error)
    raise CredentialsError(f"the credential plugin {plugin.command} {cause}")


async def _output(plugin: Exec, cluster: Cluster, authority: bytes) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError("needs a terminal on standard input")
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    return await output_of(plugin.command, *plugin.args, env=env, interactive=interactive)


async def output_of(
    *command: str, env: Mapping[str, str] | None = None, interactive: bool = False
) -> bytes:
    # Standard error stays the user's: that is where a plugin prompts, and says why it failed.
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdin=None if interactive else DEVNULL, stdout=PIPE
    )
    try:
        async with asyncio.timeout(_TIMEOUT):
            output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise ValueError(f"exited with {process.returncode}")
    return output


def _cluster_info(cluster: Cluster, authority: bytes) -> Json:
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)
    return {"server": cluster.server, "config": config} | {k: v for k, v in optional.items() if v}


def _parse(plugin: Exec, output: bytes) -> Issued:
    answer = msgspec.json.decode(output, type=_ExecCredential)
    issued = answer.status
    if answer.api_version != plugin.api_version:
        raise ValueError(f"answered in {answer.api_version}, not {plugin.api_version}")
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise ValueError("gave only one of a certificate and its key")
    if not issued.token.strip() and not issued.client_certificate_data:
        raise ValueError("gave neither a token nor a certificate")
    return issued
