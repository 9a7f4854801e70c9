"""From documents to the model, forgiving what `kubectl apply` or a person would."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from webhook._files.document import BrokenFileError, Document
from webhook._model.kinds import KINDS
from webhook._model.objects import Object
from webhook._model.wire import Codec, WireObject, WireService
from webhook._rules.selectors import LABEL_NAME
from webhook._rules.text import one_line, quoted

# The API group matters: Knative has a Service, and Calico and Longhorn each have a Node.
_KINDS = {kind.resource.kind: (kind.resource.api_version, kind.codec) for kind in KINDS}
_SPELLINGS = {kind.lower(): kind for kind in _KINDS}
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_SERVICE_TYPE = re.compile("ClusterIP|NodePort|LoadBalancer|ExternalName")
_TRAFFIC_POLICY = re.compile("Cluster|Local")
_BOOLEAN_FIELDS = frozenset({"unschedulable", "ready", "serving", "terminating"})
_YAML_BOOLEANS = {
    "yes": "true",
    "on": "true",
    "y": "true",
    "no": "false",
    "off": "false",
    "n": "false",
}


def objects(documents: Iterable[Document], namespace: str) -> Iterator[Object]:
    """`namespace` is for objects that name none."""
    for document in documents:
        kind = document.kind
        if document.items is not None and (kind is None or str(kind).endswith("List")):
            yield from objects(_items(document), namespace)
        elif kind is None and document.has_metadata:
            raise BrokenFileError(document.line(), "this object has no kind; is the file cut off?")
        elif isinstance(kind, str) and (spelling := _SPELLINGS.get(kind.lower())):
            api_version, codec = _KINDS[spelling]
            if document.api_version in (None, api_version):
                if kind != spelling:
                    cause = f"the kind {quoted(kind)} is written {spelling}"
                    raise BrokenFileError(document.line(), cause)
                yield codec.convert(_decode(document, codec, namespace))
            elif document.api_version == "discovery.k8s.io/v1beta1":
                raise BrokenFileError(
                    document.line(), f"only {api_version} EndpointSlices are read"
                )


def _items(listing: Document) -> Iterator[Document]:
    # kubectl writes a list's kind after its items, so that is the first thing to be lost.
    if listing.kind is None and listing.api_version is not None:
        raise BrokenFileError(listing.line(), "this list has no kind; is the file cut off?")
    item_kind = str(listing.kind or "").removesuffix("List")
    for item in listing.items or ():
        if item_kind and item.kind is None:  # the API leaves it out of a typed list's items
            yield item._replace(kind=item_kind, api_version=listing.api_version)
        else:
            yield item


def _decode(document: Document, codec: Codec[Any, Any], namespace: str) -> Any:
    body = document.body
    wire: Any
    try:
        if isinstance(body, dict):
            wire = msgspec.convert(_tidy(body), codec.shape, strict=False)
        else:
            try:
                wire = codec.decode(body)
            except msgspec.ValidationError:
                loose = json.loads(bytes(body), parse_int=str, parse_float=str)
                wire = msgspec.convert(_tidy(loose), codec.shape, strict=False)
    except msgspec.ValidationError as error:
        cause = f"this {document.kind} cannot be read: {one_line(str(error), 200)}"
        raise BrokenFileError(document.line(), cause) from None
    except RecursionError:
        raise BrokenFileError(document.line(), "it is nested too deeply") from None
    if not wire.metadata.key.name:
        raise BrokenFileError(document.line(), f"this {document.kind} has no metadata.name")
    wire.metadata.namespace = wire.metadata.namespace or namespace
    for field, value, pattern in _checked_fields(wire):
        if value and not pattern.fullmatch(value):
            cause = (
                f"this {document.kind} has {field} {quoted(value)}, which Kubernetes would refuse"
            )
            raise BrokenFileError(document.line(), cause)
    return wire


def _checked_fields(wire: WireObject) -> Iterator[tuple[str, str, re.Pattern[str]]]:
    """A slip in one of these would not fail later. It would quietly give another answer."""
    yield "the name", wire.metadata.name, _OBJECT_NAME
    yield "the namespace", wire.metadata.namespace, _OBJECT_NAME
    for value in (wire.metadata.labels or {}).values():
        yield "the label value", value, LABEL_NAME
    if isinstance(wire, WireService):
        yield "the type", wire.spec.type, _SERVICE_TYPE
        yield "the externalTrafficPolicy", wire.spec.external_traffic_policy, _TRAFFIC_POLICY


def _tidy(value: object, field: str = "") -> object:
    """Every scalar as text, which msgspec converts by the field's type, and no null fields."""
    if isinstance(value, dict):
        if field in ("labels", "annotations"):
            return {key: "" if item is None else _tidy(item) for key, item in value.items()}
        return {key: _tidy(item, key) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_tidy(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    if field in _BOOLEAN_FIELDS and isinstance(value, str):
        return _YAML_BOOLEANS.get(value.lower(), value)
    return value
