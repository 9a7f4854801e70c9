"""The certificates and keys that a kubeconfig names, and a TLS context made of them."""

import base64
import ssl
import tempfile
from pathlib import Path
from typing import NamedTuple


class Pems(NamedTuple):
    authority: bytes
    certificate: bytes = b""
    key: bytes = b""


def read_pem(field: str, path: str, data: str) -> bytes:
    if path:
        return read_file(field, path)
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise ValueError(f"{field}-data is not base64") from None


def read_file(field: str, path: str) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {field} {path}: {error.strerror}") from None
    if not content.strip():  # going on without it would change who we are, or whom we trust
        raise ValueError(f"{field} {path} is empty")
    return content


def client_context(pems: Pems, *, verify: bool) -> ssl.SSLContext:
    # Python's default context would reject CAs that lack extensions which kubectl never asks for.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the CA may be an intermediate
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif not pems.authority:
        context.load_default_certs()
    else:
        try:
            context.load_verify_locations(cadata=pems.authority.decode("ascii", "ignore"))
        except ssl.SSLError:
            raise ValueError("certificate-authority is not a PEM certificate") from None
    if pems.certificate:
        with tempfile.NamedTemporaryFile() as file:  # Python loads a key only from a file
            file.write(pems.certificate + b"\n" + pems.key)
            file.flush()
            try:
                context.load_cert_chain(file.name, password="")  # or OpenSSL would prompt
            except ssl.SSLError:
                raise ValueError(
                    "the client certificate and key are not a matching, unencrypted PEM pair"
                ) from None
    return context
