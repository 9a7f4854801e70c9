"""`nodeward register`."""

import functools
from urllib.parse import urlsplit

import click

from webhook._rules.text import quoted
from webhook.cli._cluster import with_cluster
from webhook.cli._options import credentials, guard_drains, option, own_namespace, parsed_by


def _url(text: str) -> str:
    url = urlsplit(text)
    extras = url.query or url.fragment or url.username
    if url.scheme != "https" or not url.hostname or url.port == 0 or extras or not text.isascii():
        raise ValueError(f"{quoted(text)} is not https://HOST:PORT")
    return text


@click.command()
@option(
    "--url",
    type=parsed_by("url", _url),
    required=True,
    help="Where the API server will find `nodeward serve`: https://HOST:PORT.",
)
@guard_drains
@credentials
@own_namespace
def register(
    url: str, guard_drains: bool, kubeconfig: str | None, context: str | None, namespace: str
) -> None:
    """Point a cluster at a server that runs outside it.

    Applies the shipped namespace, RBAC, CRD and webhook configurations. Repeatable.
    """
    from webhook._ops.register import register as apply

    work = functools.partial(
        apply, url=url, namespace=namespace, guard=guard_drains, report=click.echo
    )
    with_cluster(kubeconfig, context, work)
