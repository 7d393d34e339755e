"""This module is the proxy's metaserver. Each call waits until the driver answers it."""

import itertools
import json
import queue
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ascendsim.events import ProxyCalled
from ascendsim_backend.messages import LOOPBACK


class Metaserver:
    """This HTTP server takes the calls that connectors make to the proxy, and passes them to the driver."""

    def __init__(self, send: Callable[[object], None]) -> None:
        numbers = itertools.count()
        self._statuses = statuses = dict[int, queue.SimpleQueue[int]]()

        class Handler(BaseHTTPRequestHandler):
            """This handler holds each POST open until the driver has answered it."""

            def do_POST(self) -> None:
                call, body = next(numbers), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                statuses[call] = status = queue.SimpleQueue[int]()
                send(ProxyCalled(time.monotonic_ns(), "", call, json.loads(body)))
                self.send_response(status.get())
                self.send_header("Content-Length", "2")
                self.end_headers()
                self.wfile.write(b"{}")

        server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self.url = f"http://{LOOPBACK}:{server.server_port}/v1/metaserver"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def answer(self, call: int, status: int) -> None:
        self._statuses.pop(call).put(status)
