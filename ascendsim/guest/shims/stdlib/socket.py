"""The virtual `socket` does what vLLM needs to find a free port and its own address."""

import errno
import os
import socket
from typing import Any, Self

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import imports, locations
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import WithheldError
from ascendsim.protocol import services
from ascendsim.protocol.messages import Errno

_NO_DESCRIPTOR = 1 << 30


def _own_address() -> str:
    return this_process().spec.env["VLLM_HOST_IP"]


class Socket:
    """This stands in for `socket.socket`. It can claim a port and tell its own address, but it carries no data."""

    def __init__(self, family: int = socket.AF_INET, type: int = socket.SOCK_STREAM, proto: int = 0) -> None:
        self.family, self.type = family, type
        self._name, self._claimed = ("0.0.0.0", 0), ""

    def bind(self, address: Any) -> None:
        if self.family == socket.AF_UNIX:
            raise WithheldError(errno.ENETUNREACH, "a plain Unix socket")
        answer = loop.call(services.Zmq.claim_port, f"tcp://{address[0] or '*'}:{address[1]}", None, locations.here())
        if isinstance(answer, Errno):
            raise emulated(OSError(answer.code, os.strerror(answer.code)))
        self._claimed = answer
        port = int(answer.rpartition(":")[2])
        self._name = address[0] or "0.0.0.0", port

    def connect(self, address: Any) -> None:
        if self.type != socket.SOCK_DGRAM:
            raise WithheldError(errno.ENETUNREACH, f"a plain TCP connection to {address}")
        self._name = _own_address(), 0  # the usual way to learn one's own address. It sends nothing

    def listen(self, backlog: int = 0) -> None:
        """Do nothing. Nothing can connect to this socket, but it can be passed to a TCPStore."""

    def fileno(self) -> int:
        return _NO_DESCRIPTOR

    def detach(self) -> int:
        self._claimed = ""  # the port stays taken until the process ends
        return _NO_DESCRIPTOR

    def getsockname(self) -> tuple[str, int]:
        return self._name

    def setsockopt(self, level: int, option: int, value: Any) -> None:
        pass

    def settimeout(self, seconds: float | None) -> None:
        pass

    def close(self) -> None:
        if self._claimed:
            loop.post(services.Zmq.release_port, self._claimed)
            self._claimed = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _host_by_name(name: str) -> str:
    if name == this_process().spec.host:
        return _own_address()
    if name == "localhost":
        return "127.0.0.1"
    return name


def install() -> None:
    imports.provide(
        socket,
        socket=Socket,
        gethostname=lambda: this_process().spec.host if loop.current() else "localhost",
        gethostbyname=_host_by_name,
    )
