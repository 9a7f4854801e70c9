"""`--waive`: leaving out of a verdict the Services whose loss the user accepts."""

from collections.abc import Collection

from msgspec.structs import replace

from webhook._engine.snapshot import Snapshot
from webhook._model import names
from webhook._model.objects import Key
from webhook._rules.text import first_few, quoted
from webhook.cli._names import complete_service_keys
from webhook.cli._options import option, parsed_by
from webhook.cli._output import note, warn
from webhook.cli._source import InputError, Source


def _key(text: str) -> Key:
    namespace, _, name = text.partition("/")
    if not namespace or not name or "/" in name:
        raise ValueError(f"{quoted(text, 128)} is not NAMESPACE/NAME")
    return Key(namespace, name)


waive_flag = option(
    "--waive",
    "waived",
    type=parsed_by("namespace/name", _key),
    multiple=True,
    shell_complete=complete_service_keys,
    help="Leave this Service out of the verdict. Repeatable.",
)


def waive(
    source: Source, snapshot: Snapshot, waived: Collection[Key], *, quietly: bool = False
) -> None:
    """Have the snapshot ignore these Services, as if they were annotated so."""
    only = source.narrowed_to(whole_cluster=True)
    keys = sorted({key for key in waived if only in (None, key.namespace)})
    budgeted = []
    for key in keys:
        if (view := snapshot.services.get(key)) is None:
            raise InputError(f"cannot waive Service {quoted(str(key), 128)}: it was not found")
        if view.sets and view.sets.plan.minimum.declared and view.sets.plan.minimum.nodes:
            budgeted.append(key)
        snapshot.put(replace(view.service, annotations={names.IGNORE: "true"}))
    if keys and not quietly:
        note(f"waived, and so not judged: {_listed(keys)}")
        server = source.published
        if budgeted and server and server.enforce and not server.dry_run:
            warn(f"the server still enforces the minimum of {_listed(budgeted)}")


def _listed(keys: Collection[Key]) -> str:
    return first_few(map(str, keys), len(keys), 200)
