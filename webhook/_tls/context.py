"""The listener's TLS context, whose certificate can change while it serves."""

import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from webhook._model.errors import NodewardError
from webhook._tls.pki import read_bundle


class CertificateError(NodewardError):
    """A certificate or key cannot be used."""


@dataclass(frozen=True)
class Material:
    """What to serve, in PEM, and the CA to put in `caBundle` if that is our job."""

    certificate: bytes
    key: bytes = field(repr=False)
    authority: bytes = b""


class ServingContext:
    """Loading a pair into a live context is unsafe: a mismatched one breaks every handshake.

    So each pair gets a context of its own, and the listener's hands over to it in the SNI
    callback, which OpenSSL calls with or without SNI.
    """

    def __init__(self, client_ca_file: Path | None = None) -> None:
        self.material: Material | None = None
        self.expires: datetime | None = None
        self._client_ca_file = client_ca_file
        self._client_ca = self._read_client_ca()
        self._current: ssl.SSLContext | None = None
        self.listener = self._new_context(self._client_ca)
        self.listener.sni_callback = self._hand_over

    def load(self, material: Material) -> bool:
        """Serve `material` from now on, or raise and change nothing. Returns whether it is new."""
        client_ca = self._read_client_ca()
        if (material, client_ca) == (self.material, self._client_ca):
            return False
        chain = read_bundle(material.certificate)
        if not chain:
            raise CertificateError("tls.crt holds no PEM certificate")
        context = self._new_context(client_ca)
        try:
            with tempfile.NamedTemporaryFile() as file:  # the ssl module reads keys only from files
                file.write(material.certificate + b"\n" + material.key)
                file.flush()
                context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise CertificateError("tls.key is not the unencrypted PEM key of tls.crt") from None
        except OSError as error:
            raise CertificateError(f"cannot write a temporary file: {error}") from None
        self._current, self.material, self._client_ca = context, material, client_ca
        self.expires = chain[0].not_valid_after_utc
        return True

    def _hand_over(self, connection: ssl.SSLObject, _name: str | None, _: object) -> int | None:
        if self._current is None:
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = self._current
        return None

    def _new_context(self, client_ca: str | None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if client_ca is not None:
            # On both contexts: a connection keeps the first one's mode, and takes the second's CAs.
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(cadata=client_ca)
            except (ssl.SSLError, ValueError):
                raise CertificateError(f"{self._client_ca_file} holds no PEM certificate") from None
        return context

    def _read_client_ca(self) -> str | None:
        file = self._client_ca_file
        return read_file(file).decode("ascii", errors="ignore") if file else None


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CertificateError(f"cannot read {path}: {error.strerror}") from None
