"""The declaration of the budget and the guard. With both on, the guard takes over drains."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from webhook._admission.review import ADMIT, Decision
from webhook._admission.reviewer import NODE_VALIDATION, SERVICE_VALIDATION, Handler, Hook, Phase
from webhook._admission.subjects import Review
from webhook._features.declaration import Feature
from webhook._features.disruption.budget import Budget
from webhook._features.disruption.departures import EXCLUDED, HELD, Departures
from webhook._features.disruption.excluder import Excluder
from webhook._features.disruption.guard import Guard
from webhook._kube.access import Need, own_object
from webhook._model import names
from webhook._model.objects import Key, Node
from webhook._model.resources import CONFIG_MAPS, NODES, PODS
from webhook._rules import leaving
from webhook._rules.reasons import taints_among
from webhook._rules.text import one_line
from webhook._runtime.cleaner import Cleaner
from webhook._runtime.context import Context
from webhook._runtime.exclusion import Owner
from webhook._runtime.settings import Settings
from webhook._runtime.workers import Worker


class Disruption(Feature):
    metrics = (HELD, EXCLUDED)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._budget = Budget(context)
        self._departures = Departures(context) if context.settings.guard_drains else None
        context.errors.update(budget=0, guard=0)

    @staticmethod
    def rights(settings: Settings) -> Iterable[Need]:
        yield Need("patch", NODES, optional=not settings.guard_drains)
        if settings.enforce or settings.guard_drains:
            yield Need("get", NODES)
        if settings.guard_drains:
            yield Need("get", PODS)
        if settings.enforce:
            yield from own_object(CONFIG_MAPS, settings.namespace, names.RESERVATIONS_CONFIG_MAP)

    def handlers(self) -> Mapping[Hook, Handler]:
        handlers: dict[Hook, Handler] = {}
        if self.context.settings.enforce:
            handlers[NODE_VALIDATION] = (
                self._budget_review if self._departures else self._budget.review
            )
            handlers[SERVICE_VALIDATION] = self._refuse_unreadable_values
        if self._departures:
            evictions = Hook(Phase.VALIDATE, "pods/eviction", ("CREATE",))
            handlers[evictions] = Guard(self.context, self._departures).review
        return handlers

    def workers(self) -> Iterable[Worker]:
        return [self._departures] if self._departures else []

    def controllers(self) -> Iterable[Worker]:
        return [Excluder(self.context, self._departures)]

    @staticmethod
    async def clean_up(cleaner: Cleaner) -> None:
        await cleaner.release_nodes(Owner.DRAIN)
        await cleaner.release_nodes(Owner.MANUAL)
        await cleaner.remove_annotations(NODES, [names.LEAVING_SINCE])
        await cleaner.delete(CONFIG_MAPS, Key(cleaner.namespace, names.RESERVATIONS_CONFIG_MAP))

    async def _budget_review(self, review: Review) -> Decision:
        """Few tools stop at a denied cordon, and Karpenter can deadlock on a denied taint."""
        old, new = review.nodes
        rest = Review(review.request)
        rest.nodes = old, new and self._without_drain_steps(old, new)
        return await self._budget.review(rest)

    def _without_drain_steps(self, old: Node, new: Node) -> Node:
        """The new node, less a cordon, a removal taint or the guard's label that it gains."""
        labels = new.labels
        if leaving.has_drain_label(new) and names.LEAVING_SINCE in new.annotations:
            labels = {key: value for key, value in labels.items() if key != names.EXCLUDE_LABEL}
            labels |= {
                key: value for key, value in old.labels.items() if key == names.EXCLUDE_LABEL
            }
        removal = taints_among(new, self.context.snapshot.rules.removal_taints)
        return replace(
            new,
            labels=labels,
            unschedulable=new.unschedulable and old.unschedulable,
            taints=tuple(t for t in new.taints if t in old.taints or t.key not in removal),
        )

    async def _refuse_unreadable_values(self, review: Review) -> Decision:
        """A typo would silently lift a budget. A value that is already stored blocks nothing."""
        old, new = review.services
        before = old.annotations if old else {}
        messages = [
            message
            for key, message, unreadable in self.context.snapshot.plan(new).problems
            if unreadable and key.startswith(names.PREFIX)
            if new.annotations[key] != before.get(key)
        ]
        if not messages:
            return ADMIT
        return Decision(denial=one_line(f"Service {new.key}: {'; '.join(messages)}", 1024))
