"""Filling a snapshot for the read-only commands, from a cluster or from files."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click.core import ParameterSource

from webhook._engine.snapshot import Snapshot
from webhook._files.reading import Progress, read_objects
from webhook._model.errors import NodewardError
from webhook._model.objects import EndpointSlice, Node, Object, Service
from webhook._model.wire import ENDPOINT_SLICE, NODE, SERVICE
from webhook._rules.settings import RuleSettings
from webhook._rules.text import counted, first_few
from webhook.cli._cluster import with_cluster
from webhook.cli._options import NAMESPACE, credentials, option, rule_flags
from webhook.cli._output import warn

if TYPE_CHECKING:
    from webhook._kube.client import Client

_PROGRESS_FROM = 2 * 1024 * 1024  # about half a second of YAML


class InputError(click.UsageError):
    """Exits with 2. For these commands 1 means a breach, and a script must not mistake the two."""


@dataclass(frozen=True)
class Source:
    files: tuple[str, ...]
    kubeconfig: str | None
    context: str | None
    namespace: str | None
    namespace_typed: bool  # and not taken from the environment
    all_namespaces: bool
    rules: RuleSettings

    def narrowed_to(self, *, whole_cluster: bool) -> str | None:
        # NODEWARD_NAMESPACE may well be set for `serve`, and must not hide a breach elsewhere.
        if self.all_namespaces or (whole_cluster and not self.namespace_typed):
            return None
        return self.namespace

    def load(self, *, whole_cluster: bool = False) -> Snapshot:
        """With `whole_cluster`, only -n narrows it: a node matters to every namespace."""
        # The collector would only slow down a short process that keeps what it builds.
        gc.disable()
        try:
            objects = (self._from_files if self.files else self._from_cluster)(whole_cluster)
        except NodewardError as error:
            raise InputError(str(error)) from None
        snapshot = _fill(Snapshot(self.rules), objects)
        if self.files and not snapshot.nodes:
            raise InputError(
                "the input has no Nodes; add the output of `kubectl get nodes -o yaml`"
            )
        if self.files and self.rules.require_ready and not _any_ready(snapshot):
            warn("no Node is Ready; were they saved without their status?")
        _point_out_gaps(snapshot)
        return snapshot

    def _from_files(self, whole_cluster: bool) -> list[Object]:
        only = self.narrowed_to(whole_cluster=whole_cluster)
        with _progress_bar() as progress:
            objects = read_objects(self.files, self.namespace or "default", progress, warn)
            return [
                o
                for o in objects
                if not (only and isinstance(o, Service) and o.key.namespace != only)
            ]

    def _from_cluster(self, whole_cluster: bool) -> list[Object]:
        from webhook._kube.listing import items
        from webhook._model.resources import ENDPOINT_SLICES, NODES, SERVICES

        async def read(client: "Client") -> list[Object]:
            default = "" if whole_cluster or self.all_namespaces else client.namespace
            namespace = self.narrowed_to(whole_cluster=whole_cluster) or default
            found: list[Object] = []
            for path, codec in (
                (NODES.path(), NODE),
                (ENDPOINT_SLICES.path(namespace), ENDPOINT_SLICE),
                (SERVICES.path(namespace), SERVICE),
            ):
                try:
                    found += [codec.read(item) async for item in items(client, path)]
                except msgspec.DecodeError as error:
                    raise NodewardError(f"an object in {path} cannot be read: {error}") from None
            return found

        return with_cluster(self.kubeconfig, self.context, read)


def source_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags that say what to read, and passes the command one `source` in their place."""

    @option(
        "--filename",
        "-f",
        type=click.Path(allow_dash=True, readable=False),
        multiple=True,
        help="Read this file, folder or - instead of a cluster. Repeatable.",
    )
    @option("--namespace", "-n", type=NAMESPACE, help="Only this namespace's Services.")
    @option("--all-namespaces", "-A", is_flag=True, help="Every namespace's Services.")
    @option("--output", "-o", type=click.Choice(["wide", "json", "yaml"]), help="Output format.")
    @credentials
    @rule_flags
    @functools.wraps(command)
    def with_source(
        *,
        filename: tuple[str, ...],
        kubeconfig: str | None,
        context: str | None,
        namespace: str | None,
        all_namespaces: bool,
        rules: RuleSettings,
        **others: Any,
    ) -> Any:
        origin = click.get_current_context().get_parameter_source("namespace")
        typed = origin is ParameterSource.COMMANDLINE
        source = Source(filename, kubeconfig, context, namespace, typed, all_namespaces, rules)
        return command(source=source, **others)

    return with_source


def _fill(snapshot: Snapshot, objects: list[Object]) -> Snapshot:
    # Any order gives the same result. Services last does each one's work once.
    for each in objects:
        if isinstance(each, Node):
            snapshot.put_node(each)
        elif isinstance(each, EndpointSlice):
            snapshot.put_slice(each)
    for each in objects:
        if isinstance(each, Service):
            snapshot.put_service(each)
    return snapshot


def _any_ready(snapshot: Snapshot) -> bool:
    return any(node.ready for node in snapshot.nodes.values())


def _point_out_gaps(snapshot: Snapshot) -> None:
    """Say so where a zero, or a clean bill, would only mean that something is missing."""
    views = snapshot.services.values()
    if not snapshot.nodes:
        warn("the cluster has no Nodes")
    local = sorted(str(view.service.key) for view in views if view.policy.local)
    if local and not snapshot.slices:
        warn(
            f"there are no EndpointSlices at all, so {counted(len(local), 'Local Service')}"
            f" ({first_few(local, len(local), 40)}) will show no eligible nodes;"
            " `kubectl get endpointslices -A -o yaml` has them"
        )
    troubled = sorted((view.service.key, p.message) for view in views for p in view.policy.problems)
    for key, message in troubled[:5]:
        warn(f"Service {key}: {message}")
    if len(troubled) > 5:
        warn(f"and {counted(len(troubled) - 5, 'more annotation problem')}")


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress]:
    with contextlib.ExitStack() as stack:
        bars: dict[str, Any] = {}

        def progress(name: str, done: int, size: int) -> None:
            if size < _PROGRESS_FROM:
                return
            if name not in bars:
                stack.close()
                bar: Any = click.progressbar(
                    length=size, label=f"reading {name}", width=20, file=sys.stderr
                )
                bars[name] = stack.enter_context(bar)
            bars[name].update(done - bars[name].pos)

        yield progress
