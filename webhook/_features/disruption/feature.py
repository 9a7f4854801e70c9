"""The declaration of enforcement."""

from collections.abc import Iterable, Mapping

from webhook._admission.review import ADMIT, Decision
from webhook._admission.reviewer import NODE_VALIDATION, SERVICE_VALIDATION, Handler, Hook
from webhook._admission.subjects import Review
from webhook._features.declaration import Feature
from webhook._features.disruption.budget import Budget
from webhook._kube.access import Need, own_object
from webhook._model import names
from webhook._model.objects import Key
from webhook._model.resources import CONFIG_MAPS, NODES
from webhook._rules.text import one_line
from webhook._runtime.cleaner import Cleaner
from webhook._runtime.settings import Settings


class Disruption(Feature):
    @staticmethod
    def rights(settings: Settings) -> Iterable[Need]:
        if settings.enforce:
            yield Need("get", NODES)
            yield from own_object(CONFIG_MAPS, settings.namespace, names.RESERVATIONS_CONFIG_MAP)

    def handlers(self) -> Mapping[Hook, Handler]:
        self.context.errors.setdefault("budget", 0)
        if not self.context.settings.enforce:
            return {}
        return {
            NODE_VALIDATION: Budget(self.context).review,
            SERVICE_VALIDATION: self._refuse_unreadable_values,
        }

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

    @staticmethod
    async def clean_up(cleaner: Cleaner) -> None:
        await cleaner.delete(CONFIG_MAPS, Key(cleaner.namespace, names.RESERVATIONS_CONFIG_MAP))
