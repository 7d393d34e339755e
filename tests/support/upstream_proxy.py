"""Sends the request on standard input through one of upstream's proxies, and prints what its two servers got."""

import json
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ascendsim_backend.namespace import isolate

PORTS = {"prefill": 8001, "decode": 8002}
given, got = json.load(sys.stdin), []
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url, body):
    direct.open(urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})).read()


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        name = next(name for name, port in PORTS.items() if port == self.server.server_port)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        got.append({"to": name, "path": self.path, "id": self.headers["X-Request-Id"], "body": body})
        if name == "decode" and (url := body["kv_transfer_params"].get("metaserver")):
            post(url, given["said"] | {"request_id": f"cmpl-{got[-1]['id']}-0"})
        answer = json.dumps({"choices": [{"text": ""}], "kv_transfer_params": given["said"]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


isolate()
for port in PORTS.values():
    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", port), Server).serve_forever, daemon=True).start()
flags = "--host 127.0.0.1 --port 9000 --prefiller-hosts 127.0.0.1 --decoder-hosts 127.0.0.1".split()  # noqa: SIM905
with subprocess.Popen([sys.executable, sys.argv[1], *flags], stdout=sys.stderr) as proxy:
    try:
        while proxy.poll() is None and socket.socket().connect_ex(("127.0.0.1", 9000)):
            time.sleep(0.1)
        post("http://127.0.0.1:9000/v1/completions", given["body"])
    finally:
        proxy.terminate()
print(json.dumps(got))
