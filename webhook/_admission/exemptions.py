"""The Node changes that a budget never denies."""

from dataclasses import dataclass

from webhook._admission.review import User
from webhook._model.objects import Node
from webhook._rules.overrides import allows_disruption
from webhook._rules.reasons import taints_among
from webhook._rules.settings import UNSTOPPABLE_TAINTS, matches_any

# Denying one of these could keep a cluster from healing.
_USERS = (
    "system:node:*",
    "system:kube-*",
    "system:cloud-controller-manager",
    "eks:*",
    "system:cluster-autoscaler",  # GKE
    "aks-remediator",
    "k3s-cloud-controller-manager",
    "system:serviceaccount:kube-system:*",
)
_GROUPS = ("system:nodes",)


@dataclass(frozen=True)
class Exemptions:
    """`users` and `groups` add to the built-in ones. A trailing `*` makes a prefix."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def list_user(self, user: User) -> bool:
        """Without the built-in ones, which include the autoscalers that the guard is there for."""
        return matches_any(user.username, self.users) or any(
            matches_any(group, self.groups) for group in user.groups or ()
        )

    def cover(self, user: User, node: Node, now: float) -> bool:
        return (
            allows_disruption(node, now)
            or bool(taints_among(node, UNSTOPPABLE_TAINTS))
            or matches_any(user.username, _USERS + self.users)
            or any(matches_any(group, _GROUPS + self.groups) for group in user.groups or ())
        )
