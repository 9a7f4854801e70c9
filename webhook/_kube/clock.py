"""The time. Whatever waits or expires is given a clock, so that tests can give it a virtual one."""

import time
from datetime import UTC, datetime


class Clock:
    def monotonic(self) -> float:
        """For durations within this process. It is the time that `asyncio.sleep` counts in."""
        return time.monotonic()

    def unix(self) -> float:
        """For times that are stored, and so read by other replicas."""
        return time.time()

    def micro_time(self) -> str:
        """Now, with the six fractional digits that a Lease and an Event insist on."""
        return self._formatted("%Y-%m-%dT%H:%M:%S.%fZ")

    def timestamp(self) -> str:
        """Now, in whole seconds, as Kubernetes writes every other time."""
        return self._formatted("%Y-%m-%dT%H:%M:%SZ")

    def _formatted(self, pattern: str) -> str:
        return datetime.fromtimestamp(self.unix(), UTC).strftime(pattern)
