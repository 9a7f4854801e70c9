"""JSON Patch operations (RFC 6902)."""

from collections.abc import Mapping

from webhook._model.resources import Json


def set_metadata(
    field: str, current: Mapping[str, str] | None, wanted: Mapping[str, str | None]
) -> list[Json]:
    """Operations that set labels or annotations, or with None remove them.

    An admission patch that does not apply fails the user's write, whatever the failure policy.
    So this never adds under a map that is missing, and never removes a key that is not there.
    """
    if not current:
        values = {key: value for key, value in wanted.items() if value is not None}
        return [{"op": "add", "path": f"/metadata/{field}", "value": values}] if values else []
    return [
        {"op": "remove", "path": pointer(field, key)}
        if value is None
        else {"op": "add", "path": pointer(field, key), "value": value}
        for key, value in wanted.items()
        if current.get(key) != value
    ]


def pointer(field: str, key: str) -> str:
    return f"/metadata/{field}/{key.replace('~', '~0').replace('/', '~1')}"
