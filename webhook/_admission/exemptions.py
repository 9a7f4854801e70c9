"""The Node changes that a budget never denies."""

from collections.abc import Iterable
from dataclasses import dataclass

from webhook._admission.review import User
from webhook._model.objects import Node
from webhook._rules.settings import UNSTOPPABLE_TAINTS

# Denying one of these could keep a cluster from healing.
_USERS = (
    "system:node:*",
    "system:kube-*",
    "system:cloud-controller-manager",
    "eks:*",
    "system:serviceaccount:kube-system:*",
)
_GROUPS = ("system:nodes",)


@dataclass(frozen=True)
class Exemptions:
    """`users` and `groups` add to the built-in ones. A trailing `*` makes a prefix."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def cover(self, user: User, node: Node) -> bool:
        return (
            node.allow_disruption
            or not UNSTOPPABLE_TAINTS.isdisjoint(node.taints)
            or _matches(user.username, _USERS + self.users)
            or any(_matches(group, _GROUPS + self.groups) for group in user.groups or ())
        )


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name.startswith(p[:-1]) if p.endswith("*") else name == p for p in patterns)
