"""Runs the demo's commands, shows them, and holds them to what the demo says."""

import contextlib
import shlex
from collections.abc import Iterator, Mapping

from rich.console import Console

from webhook._model.errors import NodewardError
from webhook._sandbox.sandbox import Sandbox


class Stage:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._steps = 0

    def step(self, title: str) -> None:
        self._steps += 1
        self._console.print(f"\n{self._steps}. {title}", style="bold")

    def say(self, text: str) -> None:
        self._console.print(text, style="dim")

    def run(
        self, command: str, *expected: str, exit_code: int = 0, stdin: str | None = None
    ) -> str:
        """Show a command and its output, which must hold each of `expected`."""
        self._show(f"$ {command}", "cyan")
        # One stream, so that a warning stands where it came.
        result = self.sandbox.plane.run("sh", "-c", f"exec {command} 2>&1", stdin=stdin)
        output = result.stdout
        for line in output.splitlines():
            self._show(line, "yellow" if line.startswith("Warning:") else None)
        if result.returncode != exit_code:
            raise NodewardError(f"`{command}` exited with {result.returncode}, not {exit_code}")
        for text in expected:
            if text not in output:
                raise NodewardError(f"`{command}` did not say: {text}")
        return output

    def run_once_true(self, command: str, expected: str) -> None:
        """Show a command as soon as the controller has caught up with what it should say."""
        run = self.sandbox.plane.run
        self.sandbox.wait_for(expected, lambda: expected in run(*shlex.split(command)).stdout)
        self.run(command, expected)

    @contextlib.contextmanager
    def hashes(self, counts: Mapping[str, int | None]) -> Iterator[None]:
        """Afterwards exactly these Services have a new hash, of so many nodes. None is no hash."""
        before = self.sandbox.stamps()
        yield
        wanted = {name: str(count) for name, count in counts.items() if count is not None}

        def arrived() -> bool:
            now = self.sandbox.stamps()
            return all(
                (now[name][1] if name in now else None) == wanted.get(name) for name in counts
            )

        self.sandbox.wait_for("the new hashes", arrived)
        after = self.sandbox.stamps()
        moved = {name for name in before if before[name][0] != after.get(name, ("",))[0]}
        if moved != counts.keys():
            raise NodewardError(
                f"the hashes of {sorted(moved)} moved, not those of {sorted(counts)}"
            )
        for name in sorted(moved):
            new = "{} ({})".format(*after[name]) if name in after else "removed"
            self._show("  {:14} {} ({}) -> {}".format(name, *before[name], new), "green")
        if not moved:
            self._show("  no hash has moved", "green")

    def _show(self, line: str, style: str | None) -> None:
        self._console.print(line, style=style, soft_wrap=True)
