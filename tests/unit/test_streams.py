"""The command line in a process of its own, when its streams or its user let it down."""

import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[2] / "docs/sample-cluster.yaml"
FULL = "No space left on device\n"


@pytest.mark.parametrize(
    ("words", "code", "stderr"),
    [
        ('status -f "$1" >/dev/full', 2, f"error: cannot write to standard output: {FULL}"),
        ("--version >/dev/full", 1, f"error: {FULL}"),
        ("status -f nothing 2>/dev/full", 2, ""),
        ("status -f - <&-", 2, "error: standard input: it is closed\n"),
        ('explain service/web -n shop -f "$1" >&-', 0, ""),
    ],
)
def test_a_stream_that_is_full_or_closed(words, code, stderr):
    command = ["sh", "-c", f'"$0" -m webhook {words}', sys.executable, SAMPLE]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (code, stderr)


def test_an_interrupt_during_the_first_import():
    program = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, about: event == "import" and about[0] == "click" and signal.raise_signal(2)
)
runpy.run_module("webhook")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "")
