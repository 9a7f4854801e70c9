"""What every controller shares: a queue fed by the snapshot, workers, and retries."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar, Generic

from webhook._engine.observers import Observer
from webhook._kube.errors import ConflictError, KubeError, NotFoundError
from webhook._kube.pacing import Backoff
from webhook._runtime.context import Context
from webhook._runtime.queue import K, WorkQueue
from webhook._runtime.workers import QUEUE_DEPTH, Readings
from webhook._runtime.writer import NotLeaderError

log = logging.getLogger(__name__)

_FAN_OUT = 16  # a change that touches more keys than this goes to the bulk lane


class Controller(Observer, ABC, Generic[K]):
    name: ClassVar[str]
    workers: ClassVar[int] = 2

    def __init__(self, context: Context) -> None:
        self.context, self.snapshot = context, context.snapshot
        self.writer, self.recorder = context.writer, context.recorder
        self.queue: WorkQueue[K] = WorkQueue()
        context.errors.setdefault(self.name, 0)
        self._retries: dict[K, Backoff] = {}

    @abstractmethod
    def everything(self) -> Collection[K]:
        """The keys to look at when leadership begins."""

    @abstractmethod
    async def reconcile(self, key: K) -> None:
        """Make one thing right, from the caches as they are now, whatever event woke us."""

    async def prepare(self) -> None:
        """Whatever must be done before the first reconcile. Changes meanwhile are queued."""

    def failed(self, error: Exception) -> None:
        self.context.errors[self.name] += 1
        log.error("observing a change failed", exc_info=error, extra={"controller": self.name})

    def readings(self) -> Readings:
        return {QUEUE_DEPTH: {self.name: len(self.queue)}}

    def wake(self, keys: Collection[K]) -> None:
        self.queue.add(keys, express=len(keys) <= _FAN_OUT)

    async def run(self) -> None:
        try:
            with self.snapshot.observed_by(self):
                self.queue.add(self.everything())
                await self.prepare()
                async with asyncio.TaskGroup() as tasks:
                    for _ in range(self.workers):
                        tasks.create_task(self._work())
        finally:
            self.queue.close()

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            fields = {"controller": self.name, "object": key}
            try:
                await self.reconcile(key)
                self._retries.pop(key, None)
            except (ConflictError, NotFoundError, NotLeaderError) as error:
                log.debug("cache is behind; retrying", extra=fields | {"error": error})
                self._retry(key, express=True)
            except KubeError as error:
                log.warning("write failed; retrying", extra=fields | {"error": error})
                self._retry(key)
            except Exception:
                self.context.errors[self.name] += 1
                log.exception("reconcile failed; retrying", extra=fields)
                self._retry(key)
            finally:
                self.queue.done(key)
            # Most reconciles find nothing to do and never wait. Reviews must get their turn.
            await asyncio.sleep(0)

    def _retry(self, key: K, *, express: bool = False) -> None:
        backoff = self._retries.setdefault(key, Backoff(0.1, 60))
        self.queue.add_after(key, backoff.delay(), express=express)
