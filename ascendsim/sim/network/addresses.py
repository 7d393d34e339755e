"""This module knows who listens where.

Ports belong to a host, ipc paths to a container, and inproc names to a context.
"""

import errno
import ipaddress
import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from ascendsim.events import AddressClashed
from ascendsim.sim.world import SimProcess, World

_ANY = "0.0.0.0"
_EPHEMERAL_PORT = 49152  # above the ports that deployments choose, so that a run has no chance clashes
_MAX_IPC_PATH = 107


@dataclass(frozen=True)
class Address:
    """An address is a ZeroMQ address as it was written, with a key that says which place it means."""

    text: str
    key: tuple[Hashable, ...]  # equal keys compete, unless their interfaces differ
    interface: str = _ANY

    @property
    def scheme(self) -> Hashable:
        return self.key[0]


@dataclass(eq=False)
class Listener:
    """A listener records which process has bound an address."""

    address: Address
    process: SimProcess
    acceptor: Any  # the ZeroMQ endpoint, or None for a plain socket


class Addresses:
    """This class keeps all the listeners of a run. Its methods raise OSError with the code that ZeroMQ gives."""

    def __init__(self, world: World, hosts: Mapping[str, Collection[str]]) -> None:
        self._world = world
        self._hosts = hosts  # host -> its IP addresses
        self._listeners: dict[tuple[Hashable, ...], list[Listener]] = defaultdict(list)
        self._ports = itertools.count(_EPHEMERAL_PORT)

    def parse(self, process: SimProcess, context: int, text: str, *, bind: bool) -> Address:
        scheme, separator, rest = text.partition("://")
        if not separator or not rest:
            raise OSError(errno.EINVAL, text)
        if scheme == "inproc":
            return Address(text, (scheme, process, context, rest))
        if scheme == "ipc":
            if len(rest) > _MAX_IPC_PATH:
                raise OSError(errno.ENAMETOOLONG, text)
            if rest == "*" and bind:
                rest = f"/tmp/ipc-{next(self._ports)}"
            # An abstract name lives in the network namespace, which a host's containers share.
            container = "" if rest.startswith("@") else process.container
            return Address(f"ipc://{rest}", (scheme, process.host, container, os.path.normpath(rest)))
        if scheme != "tcp":
            raise OSError(errno.EPROTONOSUPPORT, text)
        name, _, port = rest.rpartition(":")
        if bind and port in ("*", "0"):
            port = str(next(self._ports))
        if not name or not port.isdecimal() or (name == "*" and not bind):
            raise OSError(errno.EINVAL, text)
        host, interface = self._locate(process, name.strip("[]"))
        if bind and host != process.host:
            raise OSError(errno.EADDRNOTAVAIL if _is_ip(interface) else errno.ENODEV, text)
        return Address(f"tcp://{_ANY if name == '*' else name}:{port}", (scheme, host, int(port) % 65536), interface)

    def listen(self, listener: Listener, where: str | None, *, report: bool = True) -> None:
        address, process = listener.address, listener.process
        if owner := self.find(address):
            taken_over = address.scheme == "ipc" and not address.text.startswith("ipc://@")
            if report:
                holder = owner.process
                fields = process.instance, process.name, address.text, holder.instance, holder.name, taken_over, where
                self._world.emit(AddressClashed, *fields)
            if not taken_over:
                raise OSError(errno.EADDRINUSE, address.text)
            self.release(owner)  # ZeroMQ unlinks the path first. The old listener keeps only its connections
        self._listeners[address.key].append(listener)

    def find(self, address: Address) -> Listener | None:
        for listener in self._listeners.get(address.key, ()):
            if address.interface == listener.address.interface or _ANY in (
                address.interface,
                listener.address.interface,
            ):
                return listener
        return None

    def release(self, listener: Listener) -> None:
        if listener in self._listeners[listener.address.key]:
            self._listeners[listener.address.key].remove(listener)

    def _locate(self, process: SimProcess, name: str) -> tuple[str | None, str]:
        if name in ("*", _ANY, "::"):
            return process.host, _ANY
        if name in ("localhost", "::1", "lo") or name.startswith("127."):
            return process.host, name if name.startswith("127.") else "127.0.0.1"
        owners = [host for host, names in self._hosts.items() if name == host or name in names]
        host = process.host if process.host in owners else next(iter(owners), None)
        return host, name if _is_ip(name) or host is None else _ANY


def _is_ip(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
