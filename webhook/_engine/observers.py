"""Those who want to hear of changes to the snapshot."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from webhook._engine.sets import View
from webhook._model.objects import Key, Node


class Observer:
    """Told of each change after the snapshot has taken it in."""

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        """A node came, went, or changed in a field of the model. Never called for a heartbeat."""

    def service_changed(self, key: Key, old: View | None, new: View | None) -> None:
        """A Service came, went, or has a new version or a new plan."""

    def sets_changed(self, services: Collection[Key]) -> None:
        """One change to a node or an EndpointSlice touched the node sets of these Services."""

    def failed(self, error: Exception) -> None:
        """One of the methods above raised. Unless this raises too, the others are still told."""
        raise error


class Observers:
    def __init__(self) -> None:
        self._all: list[Observer] = []

    def __len__(self) -> int:
        return len(self._all)

    @contextmanager
    def including(self, observer: Observer) -> Iterator[None]:
        self._all.append(observer)
        try:
            yield
        finally:
            self._all.remove(observer)

    def tell(self, news: Callable[[Observer], None]) -> None:
        for observer in self._all:
            try:
                news(observer)
            except Exception as error:
                observer.failed(error)
