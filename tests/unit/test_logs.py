"""Logging to a pipe that nobody reads."""

import json
import subprocess
import sys

LINES = 5000
PROGRAM = f"""
import logging, sys
from webhook._server import logs

logs.configure("info", "json")
for number in range({LINES}):
    logging.getLogger("webhook").info("x" * 1000, extra={{"number": number}})
print("done", flush=True)
sys.stdin.read()
"""


def start():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes)


def test_a_full_pipe_holds_up_neither_the_program_nor_its_exit():
    with start() as child:
        child.stdin.close()
        assert (child.wait(60), child.stdout.read()) == (0, b"done\n")


def test_each_line_is_written_in_order_or_counted_as_dropped():
    with start() as child:
        assert child.stdout.readline() == b"done\n"
        numbers, dropped = [], 0
        while len(numbers) + dropped < LINES:
            record = json.loads(child.stderr.readline())
            if "number" in record:
                numbers.append(record["number"])
            else:
                dropped += record["lines"]
        assert child.communicate() == (b"", b"")
    assert numbers == sorted(set(numbers))
    assert 0 < dropped == LINES - len(numbers)
