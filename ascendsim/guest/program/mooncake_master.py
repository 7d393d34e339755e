"""This module stands in for the program `mooncake_master`. It only takes the ports. The coordinator has the pool."""

import argparse

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.unsupported import note, unsupported
from ascendsim.guest.shims import connections
from ascendsim.protocol import services
from ascendsim.protocol.messages import Errno


def _refuse(end: connections.End, request: object) -> None:
    loop.SimThread(lambda: unsupported("the HTTP server of mooncake_master"), "metrics")


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", "--rpc_port", "-port", "-rpc_port", type=int, default=50051)
    parser.add_argument("--metrics_port", "-metrics_port", type=int, default=9003)
    given, others = parser.parse_known_args()
    if others:
        note(
            "The pool kept its default rules, whatever mooncake_master was told. `--set mooncake_master...` sets them."
        )
    for port in (given.port, given.metrics_port):
        if isinstance(loop.call(services.Zmq.claim_port, f"tcp://*:{port}", None, None), Errno):
            raise SystemExit(f"mooncake_master: port {port} is in use")
        connections.accept(port, _refuse)
        loop.post(services.Web.listen, port)
    loop.park()


if __name__ == "__main__":
    main()
