"""Filling a snapshot for the read-only commands, from a cluster or from files."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from webhook._engine.snapshot import Snapshot
from webhook._files.reading import Progress, read_objects
from webhook._kube.errors import ApiError, CredentialsError, KubeError
from webhook._model.errors import NodewardError
from webhook._model.objects import Service
from webhook._rules.settings import RuleSettings
from webhook._rules.text import counted, first_few
from webhook.cli._cluster import with_cluster
from webhook.cli._names import complete_namespaces
from webhook.cli._options import NAMESPACE, RULE_FLAGS, credentials, option, rule_flags, rules_given
from webhook.cli._output import note, warn

if TYPE_CHECKING:
    from webhook._kube.client import Client
    from webhook._kube.published import Published

_PROGRESS_FROM = 2 * 1024 * 1024  # about half a second of YAML


class InputError(click.UsageError):
    """Exits with 2. For these commands 1 means a breach, and a script must not mistake the two."""


class OutageError(InputError):
    """The API server could not answer, but may well do so later."""


@dataclass
class Source:
    files: tuple[str, ...]
    kubeconfig: str | None
    context: str | None
    namespace: str | None
    namespace_typed: bool  # and not taken from the environment
    all_namespaces: bool
    rules: RuleSettings  # by the flags alone; a snapshot has the ones that apply
    rules_given: tuple[str, ...] = ()  # the fields of `rules` that win over the server's
    published: "Published | None" = None  # the server's settings, once `load` has read them

    def narrowed_to(self, *, whole_cluster: bool) -> str | None:
        # NODEWARD_NAMESPACE may well be set for `serve`, and must not hide a breach elsewhere.
        if self.all_namespaces or (whole_cluster and not self.namespace_typed):
            return None
        return self.namespace

    def read(self, *, whole_cluster: bool = False, quietly: bool = False) -> Snapshot:
        """With `whole_cluster`, only -n narrows it: a node matters to every namespace."""
        # The collector would only slow down a short process that keeps what it builds.
        gc.disable()
        try:
            if self.files:
                return self._from_files(whole_cluster)
            return self._from_cluster(whole_cluster, quietly)
        except NodewardError as error:
            passing = isinstance(error, KubeError) and error.overload
            if passing and not isinstance(error, CredentialsError):
                raise OutageError(str(error)) from None
            raise InputError(str(error)) from None

    def load(self, *, whole_cluster: bool = False) -> Snapshot:
        """Read, insist that files have Nodes, and warn of whatever looks amiss."""
        snapshot = self.read(whole_cluster=whole_cluster)
        if self.files and not snapshot.nodes:
            raise InputError(
                "the input has no Nodes; add the output of `kubectl get nodes -o yaml`"
            )
        if self.files and self.rules.require_ready and not _any_ready(snapshot):
            warn("no Node is Ready; were they saved without their status?")
        _point_out_gaps(snapshot)
        return snapshot

    def missing_from(self, snapshot: Snapshot) -> str | None:
        """What makes a snapshot as a whole unfit to call any change safe."""
        views = snapshot.services.values()
        if not views:
            namespace = self.narrowed_to(whole_cluster=True)
            return "there are no Services" + (f" in namespace {namespace}" if namespace else "")
        if self.files and not snapshot.slices and (local := _local_services(snapshot)):
            return f"Local Services need their EndpointSlices ({first_few(local, len(local), 200)})"
        return None

    def _from_files(self, whole_cluster: bool) -> Snapshot:
        snapshot = Snapshot(self.rules)
        only = self.narrowed_to(whole_cluster=whole_cluster)
        snapshot.facts.from_files = True
        services = []
        with _progress_bar() as progress:
            for each in read_objects(self.files, self.namespace or "default", progress, warn):
                if not isinstance(each, Service):
                    snapshot.put(each)
                elif only in (None, each.key.namespace):
                    services.append(each)
        for service in services:  # last, so that each one's plan is resolved only once
            snapshot.put(service)
        return snapshot

    def _from_cluster(self, whole_cluster: bool, quietly: bool) -> Snapshot:
        from webhook._kube.listing import fill
        from webhook._kube.published import UnreadableSettingsError, find_published

        async def read(client: "Client") -> Snapshot:
            cause = "no server has published its own"
            try:
                self.published = await find_published(client)
            except (ApiError, UnreadableSettingsError) as error:
                # Only a lasting refusal is a reason to answer by other rules than the server's.
                if isinstance(error, ApiError) and error.overload:
                    raise
                self.published, cause = None, f"the server's cannot be read: {error}"
            snapshot = Snapshot(self._agreed_rules())
            default = "" if whole_cluster or self.all_namespaces else client.namespace
            await fill(snapshot, client, self.narrowed_to(whole_cluster=whole_cluster) or default)
            if not quietly:
                note(self._whose_rules(cause))
            return snapshot

        return with_cluster(self.kubeconfig, self.context, read)

    def _agreed_rules(self) -> RuleSettings:
        if self.published is None:
            return self.rules
        given = {field: getattr(self.rules, field) for field in self.rules_given}
        return replace(self.published.rules, **given)

    def _whose_rules(self, cause: str) -> str:
        flags = ", ".join(RULE_FLAGS[field] for field in self.rules_given)
        exceptions = f", apart from {flags}" if flags else ""
        if self.published is None:
            return f"using the default settings{exceptions}, since {cause}"
        return f"using the settings of the server (nodeward {self.published.version}){exceptions}"


def source_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags that say what to read, and passes the command one `source` in their place."""

    @option(
        "--filename",
        "-f",
        type=click.Path(allow_dash=True, readable=False),
        multiple=True,
        help="Read this file, folder or - instead of a cluster. Repeatable.",
    )
    @option(
        "--namespace",
        "-n",
        type=NAMESPACE,
        shell_complete=complete_namespaces,
        help="Only this namespace's Services.",
    )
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
        source = Source(
            filename, kubeconfig, context, namespace, typed, all_namespaces, rules, rules_given()
        )
        return command(source=source, **others)

    return with_source


def _local_services(snapshot: Snapshot) -> list[str]:
    return sorted(map(str, snapshot.local))


def _any_ready(snapshot: Snapshot) -> bool:
    return any(node.ready for node in snapshot.nodes.values())


def _point_out_gaps(snapshot: Snapshot) -> None:
    """Say so where a zero, or a clean bill, would only mean that something is missing."""
    views = snapshot.services.values()
    if not snapshot.nodes:
        warn("the cluster has no Nodes")
    local = _local_services(snapshot)
    if local and not snapshot.slices:
        warn(
            f"there are no EndpointSlices at all, so {counted(len(local), 'Local Service')}"
            f" ({first_few(local, len(local), 40)}) will show no eligible nodes;"
            " `kubectl get endpointslices -A -o yaml` has them"
        )
    troubled = sorted((view.service.key, p.message) for view in views for p in view.plan.problems)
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
