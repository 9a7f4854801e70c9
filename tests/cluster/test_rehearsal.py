"""`nodeward sandbox -- FLAGS`."""

import itertools
import os
import signal
import subprocess
import sys

import pytest

from tests.support.cli import run
from tests.support.waiting import eventually
from webhook._sandbox.programs import control_plane_programs


def test_the_flags_replace_those_of_the_sandbox(tmp_path):
    env = os.environ | {
        "TMPDIR": str(tmp_path),
        "KUBEBUILDER_ASSETS": str(control_plane_programs("1.34")),
    }
    command = [sys.executable, "-m", "webhook", "sandbox", "--", "--dry-run", "--no-require-ready"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            exports = (line for line in sandbox.stdout if "export" in line)
            setup = "".join(itertools.islice(exports, 2))
            assert setup, "the sandbox did not start"

            def settings():
                line = "kubectl get leases -n nodeward-system -o yaml"
                return subprocess.run(
                    ["sh", "-c", setup + line], capture_output=True, text=True
                ).stdout

            eventually(lambda: '"dry_run":true' in settings())
            for setting in ('"require_ready":false', '"enforce":false'):
                assert setting in settings()
        finally:
            sandbox.send_signal(signal.SIGINT)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--enfroce", "No such option"),
        ("--hash-scope=all", "Invalid value for '--hash-scope'"),
        ("--kubeconfig=mine", "the sandbox decides --kubeconfig itself"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_starts(flag, cause):
    result = run("sandbox", "--", flag)
    assert (result.code, cause in result.stderr, result.stderr.count("\n")) == (2, True, 1)
