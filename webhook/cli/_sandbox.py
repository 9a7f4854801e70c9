"""`nodeward sandbox`."""

import contextlib
import shlex
import signal
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from webhook._sandbox.programs import DEFAULT_VERSION, parse_version
from webhook.cli._options import option, parsed_by

if TYPE_CHECKING:
    from webhook._sandbox.sandbox import Sandbox

kubernetes_version = option(
    "--kubernetes-version",
    type=parsed_by("version", parse_version),
    help=f"Such as 1.30 or 1.22.4. Otherwise the one in KUBEBUILDER_ASSETS, or {DEFAULT_VERSION}.",
)


@contextlib.contextmanager
def running_sandbox(version: str | None) -> "Iterator[Sandbox]":
    from webhook._sandbox.sandbox import start_sandbox

    # A closed terminal or a kill must clean up just as Ctrl-C does.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt)
    with start_sandbox(version, report=lambda step: click.echo(step, err=True)) as sandbox:
        yield sandbox


def _interrupt(*_: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # let the clean-up finish
    raise KeyboardInterrupt


@click.command()
@kubernetes_version
def sandbox(kubernetes_version: str | None) -> None:
    """Run nodeward on a local control plane, for your own kubectl."""
    with running_sandbox(kubernetes_version) as box, contextlib.suppress(KeyboardInterrupt):
        click.echo(
            "\nThe sandbox is up. In another terminal:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(box.plane.kubeconfig))}\n"
            f'  export PATH={shlex.quote(str(box.plane.bin))}:"$PATH"\n'
            "  kubectl cordon edge-1 --dry-run=server\n"
            "  kubectl nodeward status -A\n\n"
            f"nodeward's log is {box.server.log}. Ctrl-C removes everything."
        )
        while True:
            box.check()
            time.sleep(1)
