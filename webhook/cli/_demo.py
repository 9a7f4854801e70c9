"""`nodeward demo`."""

import click

from webhook.cli._sandbox import kubernetes_version, running_sandbox


@click.command()
@kubernetes_version
def demo(kubernetes_version: str | None) -> None:
    """Watch nodeward work on a local control plane.

    Every command shown is run, and a step that does not do what it says fails the demo.
    """
    from webhook._sandbox.tour import give_tour

    with running_sandbox(kubernetes_version) as sandbox:
        give_tour(sandbox)
