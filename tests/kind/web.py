"""What the shop's Pods run: a web server on the port in its argument. `/stream` never ends."""

import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # so that a client can keep its connection
    disable_nagle_algorithm = True

    def do_GET(self):
        self.send_response(200)
        if self.path == "/stream":
            self.end_headers()
            while True:
                self.wfile.write(b".")
                time.sleep(0.2)
        self.send_header("Content-Length", "6")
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
