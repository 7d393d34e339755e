"""This module provides `torch.distributed.TCPStore`, in which vLLM's data-parallel ranks share their ports."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.shims.distributed import groups
from ascendsim.protocol import services
from ascendsim.protocol.messages import Errno


class TCPStore:
    """This stands for torch's TCPStore. The coordinator holds its values."""

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = timedelta(seconds=300),
        **options: Any,
    ) -> None:
        if is_master and options.get("master_listen_fd") is None:
            claimed = loop.call(services.Zmq.claim_port, f"tcp://*:{port}", None, None)
            if isinstance(claimed, Errno):
                raise emulated(
                    dist.DistNetworkError(f"The server socket has failed to listen on port {port}: EADDRINUSE")
                )
            port = int(claimed.rpartition(":")[2])
        self.host, self.port, self.timeout = host_name, port, timeout
        self._name = groups.rendezvous(f"tcp://{host_name}:{port}")

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = timeout

    def set(self, key: str, value: str | bytes) -> None:
        loop.post(services.Groups.put, (self._name, key), value.encode() if isinstance(value, str) else bytes(value))

    def get(self, key: str) -> bytes:
        value = loop.call(services.Groups.get, (self._name, key), loop.timeout_ns(self.timeout.total_seconds()))
        if value is None:
            raise emulated(dist.DistStoreError(f"wait timeout after {self.timeout}, keys: /{key}"))
        return value

    def wait(self, keys: Iterable[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)

    def check(self, keys: Iterable[str]) -> bool:
        return all(loop.call(services.Groups.get, (self._name, key), 0) is not None for key in keys)
