"""JSON: one document, or several in a row as jq and `kubectl cluster-info dump` print them."""

import functools
import re
from collections.abc import Callable, Iterator

import msgspec
from msgspec import Raw

from webhook._files.objects import BrokenFileError, Document
from webhook._model.wire import Shape
from webhook._rules.text import quoted

_START = re.compile(rb'\s*(\{\s*["}]|\[\s*(\{\s*"|\]))')
# YAML's separator. JSON has no place for one that starts or ends a line, not even in a string.
_SEPARATOR = re.compile(rb"---(?:(?<=\n---)|(?=[ \t\r]*\n)|\Z)")
_COMPLAINT = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")


class _Head(Shape):
    api_version: object = None
    kind: object = None
    metadata: Raw = Raw()
    items: list[Raw] | dict[str, Raw] | str | float | bool | None = None


_Value = _Head | list[Raw] | str | float | bool | None
_decode = msgspec.json.Decoder(_Value).decode
# Despite its name, `decode_lines` takes values that span lines, with any white space between them.
_decode_all = msgspec.json.Decoder(_Value).decode_lines
_split = msgspec.json.Decoder(Raw).decode_lines


def read_json(data: bytes) -> tuple[list[Document], bytes]:
    """The JSON documents that `data` starts with, and the YAML that is left, on its own lines."""
    documents: list[Document] = []
    start = rest = 0
    while _START.match(data, start):
        separator = _SEPARATOR.search(data, start)
        rest = separator.start() if separator else len(data)
        try:
            documents += _stream(memoryview(data)[start:rest], data)
        except msgspec.DecodeError as error:
            raise _located(error, data, start, rest) from None
        except RecursionError:
            raise BrokenFileError(_line(data, start), "it is nested too deeply") from None
        if not separator:
            return documents, b""
        start = separator.end()
    return documents, b"\n" * data.count(b"\n", 0, rest) + data[rest:]


def _stream(part: memoryview, file: bytes) -> Iterator[Document]:
    # Splitting is another pass over a large dump, and a list needs its own text only for an error.
    texts = functools.cache(lambda: _split(part))

    def text(place: int) -> Raw:
        return texts()[place]

    for place, value in enumerate(_decode_all(part)):
        yield from _documents(value, functools.partial(text, place), file)


def _documents(value: _Value, text: Callable[[], Raw], file: bytes) -> Iterator[Document]:
    def line() -> int:
        return _line(file, file.find(bytes(text()).lstrip()))

    if isinstance(value, list):
        for item in value:
            yield from _item(item, file)
    elif isinstance(value, _Head):
        items = None
        if isinstance(value.items, list):
            items = list(_documents(value.items, text, file))
        is_list = items is not None and str(value.kind or "List").endswith("List")
        body: Raw | dict[str, object] = {} if is_list else text()
        yield Document(value.api_version, value.kind, bool(len(value.metadata)), items, body, line)


def _item(text: Raw, file: bytes) -> Iterator[Document]:
    return _documents(_decode(text), lambda: text, file)


def _located(error: msgspec.DecodeError, data: bytes, start: int, end: int) -> BrokenFileError:
    """msgspec gives an offset, and only in its message. A person needs a line."""
    complaint = _COMPLAINT.match(str(error))
    if isinstance(error, msgspec.ValidationError):  # a number that is out of range
        return BrokenFileError(_line(data, start), str(error))
    if not complaint:
        return BrokenFileError(_line(data, end), "not valid JSON: it is cut off")
    cause, offset = complaint[1], start + int(complaint[2])
    if cause == "invalid character":  # which says nothing until the character is shown
        found = data[offset : offset + 24].partition(b"\n")[0].decode(errors="ignore")
        return BrokenFileError(_line(data, offset), f"JSON is malformed at {quoted(found)}")
    return BrokenFileError(_line(data, offset), f"not valid JSON: {cause}")


def _line(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1
