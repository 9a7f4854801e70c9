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
    from webhook._kube.client import Client
    from webhook._kube.timing import Clock
    from webhook._ops.uninstall import uninstall as remove
    from webhook._runtime.cleanup import Cleaner

    async def work(client: Client) -> Cleaner:
        cleaner = Cleaner(
            client=client, namespace=namespace, dry_run=dry_run, delete_dns=dns, report=click.echo
        )
        await remove(cleaner, Clock())
        return cleaner

    left = with_cluster(kubeconfig, context, work)
    for key in left.kept_dns_endpoints:
        click.echo(f"dnsendpoint {key} kept")
    if left.kept_dns_endpoints:
        kept = counted(len(left.kept_dns_endpoints), "DNSEndpoint")
        warn(f"kept {kept}, whose records no longer follow the nodes; --dns deletes them")
    for failure in left.failures:
        warn(failure)
    if left.failures:
        raise NodewardError(
            f"{counted(len(left.failures), 'object')} could not be changed; run this again"
        )
    click.echo("nothing was changed (dry run)" if dry_run else "nodeward is uninstalled")
