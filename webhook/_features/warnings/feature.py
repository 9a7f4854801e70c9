"""The declaration of the warnings."""

from collections.abc import Mapping

from webhook._admission.reviewer import NODE_VALIDATION, SERVICE_VALIDATION, Handler, Hook
from webhook._features.declaration import Feature
from webhook._features.warnings.nodes import NodeWarnings
from webhook._features.warnings.services import ServiceWarnings


class Warnings(Feature):
    def handlers(self) -> Mapping[Hook, Handler]:
        return {
            NODE_VALIDATION: NodeWarnings(self.context).review,
            SERVICE_VALIDATION: ServiceWarnings(self.context).review,
        }
