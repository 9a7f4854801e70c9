"""How the writer lets a worker supervise the writes that are made during its turn.

A reconcile may write through any number of helpers, so the turn travels in a context variable.
That way no controller can forget to back off, or to stop fighting.
"""

import functools
import re
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

import msgspec

from webhook._kube.client import Reply

_PATH = re.compile(r"(/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+)?/[^/]+)/?([^/]*)")
_INCIDENTAL = re.compile(rb'"(?:resourceVersion|lastTransitionTime)":"[^"]*"')


class PostponedError(Exception):
    """A write was not sent, because the same one has just failed or been undone."""

    def __init__(self, delay: float) -> None:
        super().__init__(f"postponed for {delay:.1f}s")
        self.delay = delay


@dataclass
class Write:
    method: str
    path: str
    body: object

    @functools.cached_property
    def target(self) -> tuple[str, str]:
        """The path of its kind within its namespace, and the name, which a POST does not have."""
        match = _PATH.match(self.path)
        return (match[1], match[2]) if match else (self.path, "")

    @functools.cached_property
    def intent(self) -> int:
        """Equal for two writes that ask for the same thing."""
        return hash((self.method, self.path, _INCIDENTAL.sub(b"", msgspec.json.encode(self.body))))


class Turn(Protocol):
    async def clear(self, write: Write) -> None:
        """Raises PostponedError if the write must wait."""

    def sending(self, write: Write) -> AbstractContextManager[None]:
        """Surrounds the request itself, without the time that it waits for the rate limit."""

    def stored(self, write: Write, reply: Reply) -> None: ...


current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)
