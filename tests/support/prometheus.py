"""A real Prometheus that is given a made-up past, and asked which alerts would fire.

This is what `promtool test rules` does, but conda-forge packages only the server.
"""

import contextlib
import json
import re
import struct
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request

import yaml

from tests.support.server import free_ports
from tests.support.tools import tool
from tests.support.waiting import eventually

_DAY = 86400


@contextlib.contextmanager
def prometheus_with(rule_file, folder):
    """Prometheus does not start if it cannot parse a rule's expression or templates."""
    (folder / "rules.yaml").write_text(yaml.safe_dump(rule_file))
    (folder / "config.yaml").write_text("rule_files: [rules.yaml]")
    address = f"127.0.0.1:{free_ports()['metrics']}"
    command = [
        tool("prometheus"),
        "--config.file=config.yaml",
        f"--web.listen-address={address}",
        "--web.enable-remote-write-receiver",
        "--storage.tsdb.min-block-duration=1y",  # or it refuses samples older than an hour
        "--storage.tsdb.max-block-duration=1y",
        "--log.level=error",
    ]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            prometheus = Prometheus(f"http://{address}")
            eventually(lambda: process.poll() is not None or prometheus.is_ready())
            assert process.poll() is None, "Prometheus refused the rules"
            yield prometheus
        finally:
            process.kill()


class Prometheus:
    def __init__(self, url):
        self._url = url
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self.now = int(time.time()) - 100 * _DAY

    def is_ready(self):
        with contextlib.suppress(OSError):
            return bool(self._call("/-/ready"))

    def given(self, history):
        """Start a new day. Each series has one value a minute, and its last is at `now`."""
        self.now += _DAY
        request = b""
        for series, values in history.items():
            labels = {"__name__": series.partition("{")[0]}
            labels.update(re.findall(r'(\w+)="([^"]*)"', series))
            message = b"".join(
                _field(1, _field(1, key.encode()) + _field(2, value.encode()))
                for key, value in sorted(labels.items())
            )
            for minute, value in enumerate(values, start=1 - len(values)):
                milliseconds = (self.now + 60 * minute) * 1000
                sample = b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(milliseconds)
                message += _field(2, sample)
            request += _field(1, message)
        # Remote write wants Snappy, which allows the whole body to be one literal.
        snappy = _varint(len(request)) + b"\xfc" + struct.pack("<I", len(request) - 1) + request
        self._call("/api/v1/write", snappy, "application/x-protobuf")

    def holding(self, expression, seconds=0):
        """The labels of each result that has been there at every minute of the last `seconds`."""
        query = {"query": expression, "start": self.now - seconds, "end": self.now, "step": 60}
        results = self._data(f"query_range?{urllib.parse.urlencode(query)}")["result"]
        return [each["metric"] for each in results if len(each["values"]) > seconds // 60]

    def rules(self):
        return [rule for group in self._data("rules")["groups"] for rule in group["rules"]]

    def firing(self):
        found = {r["name"]: self.holding(r["query"], r["duration"]) for r in self.rules()}
        return {name: results for name, results in found.items() if results}

    def _data(self, route):
        return json.loads(self._call(f"/api/v1/{route}"))["data"]

    def _call(self, path, body=None, content_type="text/plain"):
        request = urllib.request.Request(self._url + path, body, {"Content-Type": content_type})
        try:
            with self._opener.open(request, timeout=30) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            with error:
                raise OSError(error.read().decode()) from None


def _field(number, payload):
    """A protobuf field that holds a string or a message."""
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _varint(number):
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + _varint(rest) if rest else bytes([number])
