"""JSON: one document, or several in a row as jq and `kubectl cluster-info dump` print them."""

import json
import re
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from webhook._files.document import BrokenFileError, Document
from webhook._model.wire import Shape

_START = re.compile(rb'\s*(\{\s*["}]|\[\s*(\{\s*"|\]))')
_BETWEEN = re.compile(r"(\s+|---)*")


class _Head(Shape):
    api_version: object = None
    kind: object = None
    metadata: Raw = Raw()
    items: list[Raw] | dict[str, Raw] | str | float | bool | None = None


_decode = msgspec.json.Decoder(_Head | list[Raw]).decode


def looks_like_json(data: bytes) -> bool:
    return _START.match(data) is not None


def read_json(data: bytes) -> list[Document]:
    try:
        try:
            return list(_documents(Raw(data), data))
        except msgspec.DecodeError:
            return [each for part in _split(data) for each in _documents(part, data)]
    except RecursionError:
        raise BrokenFileError(1, "it is nested too deeply") from None


def _documents(raw: Raw, file: bytes) -> Iterator[Document]:
    def line() -> int:
        return file.count(b"\n", 0, file.find(bytes(raw).lstrip())) + 1

    try:
        head = _decode(raw)
    except msgspec.ValidationError:
        return  # a scalar, which is no Kubernetes object
    if isinstance(head, list):
        for item in head:
            yield from _documents(item, file)
        return
    items = None
    if isinstance(head.items, list):
        items = [each for item in head.items for each in _documents(item, file)]
    yield Document(head.api_version, head.kind, bool(len(head.metadata)), items, raw, line)


def _split(data: bytes) -> Iterator[Raw]:
    """The slow way, with a decoder that can stop after one document and knows its line."""
    text, position = data.decode(), 0
    decoder = json.JSONDecoder(object_pairs_hook=lambda _: None, parse_int=str)
    while (gap := _BETWEEN.match(text, position)) and (start := gap.end()) < len(text):
        try:
            _, position = decoder.raw_decode(text, start)
            yield msgspec.json.decode(text[start:position].encode(), type=Raw)
        except json.JSONDecodeError as error:
            cut_off = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
            cause = "it is cut off" if cut_off else error.msg.removesuffix(" at").lower()
            raise BrokenFileError(error.lineno, f"not valid JSON: {cause}") from None
        except msgspec.DecodeError as error:
            # Python's decoder lets NaN and the like pass. msgspec's gives only an offset.
            offset = re.search(r"\(byte (\d+)\)", str(error))
            line = text.count("\n", 0, start + int(offset[1] if offset else 0)) + 1
            raise BrokenFileError(line, str(error)) from None
