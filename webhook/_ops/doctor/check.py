"""The result of one check."""

from enum import StrEnum
from typing import NamedTuple


class Status(StrEnum):
    OK = "OK"
    WARNING = "Warning"  # worth a look, though nodeward works
    UNKNOWN = "Unknown"
    FAILED = "Failed"


class Check(NamedTuple):
    status: Status
    detail: str
    remedy: str | None = None

    @property
    def failed(self) -> bool:
        return self.status is Status.FAILED


def unknown(cause: object) -> Check:
    return Check(
        Status.UNKNOWN,
        f"cannot tell: {cause}",
        "If a right is missing, run this as a user who has it. Otherwise try again.",
    )


def logs_command(namespace: str) -> str:
    return f"kubectl -n {namespace} logs -l app.kubernetes.io/name=nodeward --tail=50"
