"""A blocking client that is independent of nodeward's own, and a control plane that has one."""

import contextlib
import http.client
import json
import select
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from webhook._kube.errors import UnreachableError, api_error
from webhook._sandbox import plane as sandbox_plane
from webhook._sandbox.process import LOOPBACK


@contextlib.contextmanager
def control_plane(programs, api_server_flags=()):
    with sandbox_plane.control_plane(programs, api_server_flags) as plane:
        plane.api = Api(plane.port, plane.folder / "ca.crt", plane.token)
        with contextlib.closing(plane.api):
            yield plane


class Answer(NamedTuple):
    body: Any
    warnings: list[str]


class Api:
    def __init__(self, port: int, ca_file: Path, token: str) -> None:
        self.port, self.token = port, token
        self.tls = ssl.create_default_context(cafile=ca_file)
        self._idle: list[http.client.HTTPSConnection] = []

    def call(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Answer:
        """A PATCH is a merge patch."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        fixed = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        connection = self._connection()
        try:
            data = None if body is None else json.dumps(body).encode()
            connection.request(method, path, data, {**fixed, **(headers or {})})
            response = connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise UnreachableError(f"cannot reach the sandbox's API server: {error}") from None
        self._idle.append(connection)
        if response.status >= 300:
            raise api_error(data, response.status)
        # Each is `299 - "text"`, with the text quoted much as JSON would.
        warnings = [json.loads(w.split(" ", 2)[2]) for w in response.headers.get_all("Warning", [])]
        return Answer(json.loads(data) if data.startswith(b"{") else data, warnings)

    def get(self, path: str) -> Any:
        return self.call("GET", path).body

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _connection(self) -> http.client.HTTPSConnection:
        with contextlib.suppress(IndexError):
            connection = self._idle.pop()
            if connection.sock and select.select([connection.sock], [], [], 0)[0]:
                connection.close()  # the server has hung up; the next request reconnects
            return connection
        return http.client.HTTPSConnection(LOOPBACK, self.port, context=self.tls, timeout=60)
