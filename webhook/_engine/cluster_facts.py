"""Answers providers' questions about the cluster, and notices when an answer changes."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar, cast

from webhook._engine.nodes import NodeIndex
from webhook._model.objects import CustomObject, Key
from webhook._model.resources import Resource
from webhook._providers.interface import Cluster, UnreadableError
from webhook._rules.policy import Problem

T = TypeVar("T")


class ClusterFacts:
    def __init__(self, index: NodeIndex, *, has_health_port: bool) -> None:
        self.has_health_port = has_health_port
        self.unreadable: dict[Resource, str] = {}  # the cause, for each kind that cannot be read
        self.from_files = False
        self._index = index
        self._objects: dict[Resource, dict[Key, CustomObject]] = {}
        self._derived: dict[Callable[[Cluster], Any], Any] = {}
        # Providers ask a few fixed questions about nodes. These are the answers that they got.
        self._answers: dict[tuple[Callable[[str], bool], str], bool] = {}

    def objects(self, resource: Resource) -> Collection[CustomObject]:
        if cause := self.unreadable.get(resource):
            message = f"nodeward cannot read {resource.plural}.{resource.group}: {cause}"
            raise UnreadableError(Problem("", message))
        return self._objects.get(resource, {}).values()

    def derived(self, compute: Callable[[Cluster], T]) -> T:
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast("T", self._derived[compute])

    def any_node_has_label(self, key: str) -> bool:
        return self._answer(self._has_label, key)

    def any_node_runs_on(self, scheme: str) -> bool:
        return self._answer(self._runs_on, scheme)

    def replace(self, resource: Resource, key: Key, new: CustomObject | None) -> bool:
        """Store or, with None, remove an object. Returns whether that is a change."""
        self._derived.clear()
        objects = self._objects.setdefault(resource, {})
        old = objects.pop(key, None)
        if new:
            objects[key] = new
        return old != new

    def set_unreadable(self, resource: Resource, cause: str | None) -> None:
        self._derived.clear()
        self.unreadable.pop(resource, None)
        if cause:
            self.unreadable[resource] = cause

    def nodes_made_a_difference(self) -> bool:
        """Whether a question about nodes has a new answer since the last call."""
        before = self._answers
        self._answers = {(ask, about): ask(about) for ask, about in before}
        return self._answers != before

    def _answer(self, ask: Callable[[str], bool], about: str) -> bool:
        self._answers[ask, about] = answer = ask(about)
        return answer

    def _has_label(self, key: str) -> bool:
        return key in self._index.labelled

    def _runs_on(self, scheme: str) -> bool:
        return scheme in self._index.schemes
