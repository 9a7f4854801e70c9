"""Features without a process around them, and time that jumps instead of passing."""

import asyncio
import functools
import json
import selectors
from collections import Counter
from types import SimpleNamespace
from unittest import mock

from webhook._admission.review import decode, encode
from webhook._admission.reviewer import Phase, Reviewer
from webhook._features.catalog import FEATURES
from webhook._kube.timing import Clock
from webhook._runtime.context import Context
from webhook._runtime.recorder import Recorder
from webhook._runtime.writer import Writer
from webhook.cli._serve import serve

EPOCH = 1_900_000_000.0


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "the test would wait for ever"
                loop.now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self.now


def on_virtual_time(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        with asyncio.Runner(loop_factory=JumpingLoop) as runner:
            runner.run(test(*arguments, **options))

    return run


class LoopClock(Clock):
    def monotonic(self):
        return asyncio.get_running_loop().time()

    def unix(self):
        return EPOCH + self.monotonic()


@functools.cache
def settings_of(*flags):
    """What `nodeward serve` makes of these flags."""
    with (
        mock.patch("webhook._server.serve.serve", lambda settings: settings),
        mock.patch("webhook._server.logs.configure"),
        mock.patch("uvloop.run") as run,
    ):
        serve.main(flags, standalone_mode=False)
    return run.call_args.args[0]


def context_of(snapshot, *flags, client=None, leading=lambda: True):
    """Call it on an event loop. The caches are current."""
    settings, clock = settings_of(*flags), LoopClock()
    writer = Writer(client, clock, leading, qps=0, dry_run=settings.dry_run)
    return Context(
        settings=settings,
        clock=clock,
        snapshot=snapshot,
        caches=SimpleNamespace(
            filled=True, current=True, stale_for=None, wait_filled=mock.AsyncMock()
        ),
        client=client,
        writer=writer,
        recorder=Recorder(writer, clock, "test"),
        watch=mock.Mock(),
        errors=Counter(),
    )


def reviewer_of(context, features=None):
    features = features or [feature(context) for feature in FEATURES]
    handlers = [feature.handlers() for feature in features]
    return Reviewer(handlers, context.caches, dry_run=context.settings.dry_run)


async def respond(reviewer, body, phase="validate"):
    request = decode(json.dumps(body).encode())
    decision, _ = await reviewer.review(Phase(phase), request)
    return json.loads(encode(request, decision))["response"]
