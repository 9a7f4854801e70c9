"""Where a certificate comes from: our own Secret, or a folder that someone else fills."""

import base64
import logging
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Protocol

from webhook._kube.client import Client
from webhook._kube.errors import ConflictError
from webhook._model import names
from webhook._model.resources import SECRETS, Json
from webhook._tls import pki
from webhook._tls.context import Material, read_file
from webhook._tls.pki import Pair

log = logging.getLogger(__name__)

# The keys of the Secret and the files of a folder. Stored in clusters: they must never change.
CERTIFICATE, KEY, CA_CERTIFICATE, CA_KEY = "tls.crt", "tls.key", "ca.crt", "ca.key"


class Source(Protocol):
    async def fetch(self, url_hosts: Sequence[str]) -> Material: ...


def renew(
    stored: dict[str, bytes], hosts: Sequence[str], lifetime: timedelta, now: datetime
) -> dict[str, bytes]:
    """The four entries, with whatever is missing, corrupt or due replaced."""
    ca_lifetime = lifetime * pki.CA_LIFETIMES
    authority = Pair.load(stored.get(CA_CERTIFICATE, b""), stored.get(CA_KEY, b""))
    if authority is None or authority.is_due(ca_lifetime, now):
        authority = pki.new_authority(ca_lifetime, now)
    serving = Pair.load(stored.get(CERTIFICATE, b""), stored.get(KEY, b""))
    if serving is None or serving.is_due(lifetime, now) or not serving.serves(hosts, authority):
        serving = pki.issue(authority, hosts, lifetime, now)
    return {
        CERTIFICATE: serving.certificate_pem,
        KEY: serving.key_pem,
        CA_CERTIFICATE: authority.certificate_pem,
        CA_KEY: authority.key_pem,
    }


class SecretSource:
    """Any replica may renew. The write is a compare-and-swap, and the loser takes the winner's."""

    def __init__(self, client: Client, namespace: str, lifetime: timedelta) -> None:
        self._client, self._namespace, self._lifetime = client, namespace, lifetime
        self._path = SECRETS.path(namespace, names.TLS_SECRET)

    async def fetch(self, url_hosts: Sequence[str]) -> Material:
        try:
            return await self._fetch(url_hosts)
        except ConflictError:
            return await self._fetch(url_hosts)

    async def _fetch(self, url_hosts: Sequence[str]) -> Material:
        secret = await self._client.find(self._path)
        data: dict[str, str] = (secret or {}).get("data") or {}
        stored = {key: base64.b64decode(value) for key, value in data.items()}
        hosts = [*pki.service_hosts(self._namespace), *url_hosts]
        wanted = renew(stored, hosts, self._lifetime, datetime.now(UTC))
        if not wanted.items() <= stored.items():
            data = data | {key: base64.b64encode(value).decode() for key, value in wanted.items()}
            await self._store(secret, data)
            new_ca = wanted[CA_CERTIFICATE] != stored.get(CA_CERTIFICATE)
            log.info("issued a serving certificate", extra={"new_ca": new_ca})
        return Material(wanted[CERTIFICATE], wanted[KEY], wanted[CA_CERTIFICATE])

    async def _store(self, secret: Json | None, data: dict[str, str]) -> None:
        if secret:
            await self._client.request("PUT", self._path, secret | {"data": data})
        else:
            metadata = {"name": names.TLS_SECRET, "labels": {names.MANAGED_BY_LABEL: names.NAME}}
            body = SECRETS.new(metadata, type="kubernetes.io/tls", data=data)
            await self._client.request("POST", SECRETS.path(self._namespace), body)


class FolderSource:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def fetch(self, url_hosts: Sequence[str]) -> Material:
        return self.read()

    def read(self) -> Material:
        authority = self._folder / CA_CERTIFICATE
        return Material(
            read_file(self._folder / CERTIFICATE),
            read_file(self._folder / KEY),
            read_file(authority) if authority.exists() else b"",
        )


def write_folder(folder: Path, files: dict[str, bytes]) -> None:
    """Replace each file in one step, with keys that only their owner can read."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        draft = folder / f".{name}.new"
        draft.unlink(missing_ok=True)
        mode = 0o600 if name.endswith(".key") else 0o644
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
        draft.replace(folder / name)
