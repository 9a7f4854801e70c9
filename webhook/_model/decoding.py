"""Decoding the API server's JSON, however deeply it nests.

The API server stores up to 10,000 levels, in `managedFields` for one, and msgspec recurses even
through what it skips. Left at that, one such object would make its whole list unreadable.
"""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")

_KEPT_DEPTH = 64  # nothing that we read lies below 8
_UP_TO_BRACKET = re.compile(rb'(?:[^][{}"]++|"(?:[^"\\]++|\\.)*+")*+(?:([{[])|[]}])')


def decoder(shape: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    plain = msgspec.json.Decoder(shape).decode

    def decode(data: bytes | msgspec.Raw) -> T:
        try:
            return plain(data)
        except RecursionError:
            return plain(_prune(bytes(data)))

    return decode


def _prune(data: bytes) -> bytes:
    """The same JSON, with every object and array at `_KEPT_DEPTH` made empty."""
    kept: list[bytes] = []
    depth = start = position = 0
    while bracket := _UP_TO_BRACKET.match(data, position):
        position = bracket.end()
        if bracket[1]:
            depth += 1
            if depth == _KEPT_DEPTH:
                kept.append(data[start:position])
        else:
            if depth == _KEPT_DEPTH:
                start = position - 1
            depth -= 1
    if depth < _KEPT_DEPTH:  # or it was cut off down there, which the decoder will report
        kept.append(data[start:])
    return b"".join(kept)
