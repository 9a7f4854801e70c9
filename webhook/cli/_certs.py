"""`nodeward certs`."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from webhook._model.errors import NodewardError
from webhook._rules.dns_names import is_dns_name, normalize
from webhook._rules.text import quoted
from webhook.cli._options import cert_lifetime, option, own_namespace, parsed_by


def _host(text: str) -> str:
    try:
        return normalize(text) if is_dns_name(normalize(text)) else str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError(f"{quoted(text)} is neither a DNS name nor an IP address") from None


@click.command()
@option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder to write to.",
)
@option(
    "--host",
    type=parsed_by("host", _host),
    multiple=True,
    help="Another name or address to cover, beside the Service's and loopback. Repeatable.",
)
@own_namespace
@cert_lifetime
def certs(out: Path, host: tuple[str, ...], namespace: str, cert_lifetime: float) -> None:
    """Write a CA and a serving pair to a folder.

    Run again, it keeps the CA that is there and issues a new serving pair.
    """
    from webhook._tls import pki
    from webhook._tls.sources import CA_CERTIFICATE, CA_KEY, CERTIFICATE, KEY, write_folder

    now, lifetime = datetime.now(UTC), timedelta(seconds=cert_lifetime)
    ca_files = (out / CA_CERTIFICATE, out / CA_KEY)
    try:
        if any(path.exists() for path in (*ca_files, out / KEY)):
            authority = pki.Pair.load(*(p.read_bytes() if p.exists() else b"" for p in ca_files))
            if authority is None or authority.certificate.not_valid_after_utc <= now:
                raise NodewardError(
                    f"{out} holds files but no CA that this command can sign with;"
                    " move them away, or choose another --out"
                )
            files = {}
        else:
            authority = pki.new_authority(lifetime * pki.CA_LIFETIMES, now)
            files = {CA_CERTIFICATE: authority.certificate_pem, CA_KEY: authority.key_pem}
        hosts = [*pki.service_hosts(namespace), "localhost", "127.0.0.1", "::1", *host]
        serving = pki.issue(authority, hosts, lifetime, now)
        files |= {CERTIFICATE: serving.certificate_pem, KEY: serving.key_pem}
        write_folder(out, files)
    except OSError as error:
        raise NodewardError(f"{error.filename}: {error.strerror}") from None
    click.echo(f"wrote {', '.join(files)} to {out}")
    click.echo(
        f"valid until {serving.certificate.not_valid_after_utc:%Y-%m-%d} for {', '.join(hosts)}"
    )
