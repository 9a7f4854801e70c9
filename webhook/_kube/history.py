"""Whether a watch may resume where it left off, given that etcd can be restored from a backup.

A restore turns the resourceVersion back, and the API server never says so. A watch from a version
that it has not reached gets a 200 and silence. Once it has reached that version again, the watch
gets events as if nothing had happened, and never hears of what the restore undid.
"""

from webhook._kube.client import Client
from webhook._kube.errors import KubeError
from webhook._kube.listing import current_version


class HistoryError(KubeError):
    """The cache may be from another history than the cluster's, so only a list can mend it."""


class History:
    """What has happened to a watch since its last list."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._resuming = self._open = self._outage = False

    async def opened(self, path: str, version: str) -> None:
        """Raises `HistoryError` unless a watch that has just opened at `version` can be trusted."""
        # Every restore is an outage, and by its end the version may have caught up with ours.
        if self._outage:
            raise HistoryError("the API server was away, and etcd may have been restored meanwhile")
        # The outage goes unseen if it falls within the silence of one dead connection.
        if self._resuming:
            now = await current_version(self._client, path)
            if now.isdecimal() and version.isdecimal() and int(now) < int(version):
                raise HistoryError(f"resourceVersion went back from {version} to {now}")
        self._resuming = self._open = True

    def ended(self) -> None:
        """A connection may break for any reason. It is an outage when the next cannot be opened.

        Every refusal counts, because an API server that is starting answers 403 and 429 too.
        """
        self._outage |= not self._open
        self._open = False
