"""Whether something in a folder that cannot be read might have held a kind that we read.

If it might, skipping it could turn a breach into "Safe". If not, it must not stand in the way:
support bundles and Git repositories are full of such files.
"""

import re
from pathlib import Path

from webhook._files.coercion import untyped
from webhook._files.document import Document
from webhook._model.kinds import KINDS

_NAMES = {name for kind in KINDS for name in (kind.resource.kind.lower(), kind.resource.plural)}
# These give away a Node, a Service or an EndpointSlice that has lost its kind.
_TELLING_FIELDS = frozenset(
    {"nodeInfo", "podCIDR", "providerID", "taints", "unschedulable"}
    | {"clusterIP", "externalTrafficPolicy", "sessionAffinity"}
    | {"addressType"}
)
_TELLING_TEXT = re.compile(
    rf"""
    \b(?i:kind \W+ ({"|".join(kind.resource.kind for kind in KINDS)}) (List)?) \b
    | \b({"|".join(_TELLING_FIELDS)}) ["']? \s* :
    | \b apiVersion \W+ v1 \W+ items \b  # kubectl's List, where any kind may follow the break
    """.encode(),
    re.VERBOSE,
)


def named_after_a_kind(path: Path) -> bool:
    return path.stem.lower() in _NAMES


def text_may_matter(data: bytes) -> bool:
    return _TELLING_TEXT.search(data) is not None


def document_may_matter(document: Document) -> bool:
    """For an object or a list that has no kind."""
    if document.items is None:
        fields = untyped(document.body)
        return "spec" in fields or "status" in fields or _has_telling_fields(document)
    # Items that name their kinds come from kubectl, and the lost ones may be of any kind.
    return any(
        document.api_version == "v1" if item.kind else _has_telling_fields(item)
        for item in document.items
    )


def _has_telling_fields(document: Document) -> bool:
    fields = untyped(document.body)
    spec, status = fields.get("spec"), fields.get("status")
    if isinstance(spec, dict) and "ports" in spec:  # deeper down, every workload has them
        return True
    parts = (fields, spec, status)
    return any(isinstance(part, dict) and _TELLING_FIELDS & part.keys() for part in parts)
