"""The parsed document that the YAML and JSON readers both return, and their error."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

MAX_DEPTH = 200  # the deepest CustomResourceDefinitions in use nest less than 100

# YAML 1.1's, which is the version that kubectl reads.
BOOLEANS = {
    spelling: value
    for value, words in ((True, "true yes on y"), (False, "false no off n"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}


class Unquoted(str):
    """A YAML scalar that is a number or a boolean, unless its field is one that holds text."""

    __slots__ = ()


class BrokenFileError(Exception):
    def __init__(self, line: int | None, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class Document(NamedTuple):
    """A mapping at the top of a file, or in a list of objects."""

    api_version: object
    kind: object
    has_metadata: bool
    items: "list[Document] | None"
    body: msgspec.Raw | dict[str, object]
    line: Callable[[], int]  # worked out only for an error
