"""What the shop's Pods run: it answers every GET with 200, on the port in its argument."""

import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"served")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # The default of 5 drops connections whenever the CPU is busy.


if __name__ == "__main__":
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Server(("", int(sys.argv[1])), Handler).serve_forever()
