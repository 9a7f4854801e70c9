"""`nodeward uninstall`."""

import click

from webhook._model.errors import NodewardError
from webhook._rules.text import counted
from webhook.cli._cluster import with_cluster
from webhook.cli._options import credentials, option, own_namespace
from webhook.cli._output import warn


@click.command()
@option("--dry-run", is_flag=True, help="Only list what would be removed.")
@option(
    "--dns", is_flag=True, help="Delete nodeward's DNSEndpoints too, and with them the DNS names."
)
@credentials
@own_namespace
def uninstall(
    dry_run: bool, dns: bool, kubeconfig: str | None, context: str | None, namespace: str
) -> None:
    """Remove what nodeward put into a cluster.

    Run it after `helm uninstall` or `kubectl delete -k`. Repeatable.
    """
    from webhook._install.uninstall import Uninstaller

    left = with_cluster(
        kubeconfig,
        context,
        lambda client: Uninstaller(client, namespace, dry_run=dry_run, report=click.echo).run(
            dns=dns
        ),
    )
    for key in left.dns_endpoints:
        click.echo(f"dnsendpoint {key} kept")
    if left.dns_endpoints:
        kept = counted(len(left.dns_endpoints), "DNSEndpoint")
        warn(f"kept {kept}, whose records no longer follow the nodes; --dns deletes them")
    for failure in left.failures:
        warn(failure)
    if left.failures:
        raise NodewardError(
            f"{counted(len(left.failures), 'object')} could not be changed; run this again"
        )
    click.echo("nothing was changed (dry run)" if dry_run else "nodeward is uninstalled")
