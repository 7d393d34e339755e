"""This module reports the ranges from which Mooncake picks the ports of its native sockets."""

import os

from ascendsim.events import PortsReserved
from ascendsim.guest.instrument.process_context import this_process

_PORTS_PER_DEVICE = 100


def announce(physical_device: int) -> None:
    handshake = _setting("MC_MIN_RPC_PORT", 15000), _setting("MC_MAX_RPC_PORT", 17000)
    direct = _setting("ASCEND_BASE_PORT", 20000) + _PORTS_PER_DEVICE * physical_device
    this_process().emit(PortsReserved, this_process().spec.instance, *handshake, "Mooncake's handshake")
    this_process().emit(
        PortsReserved,
        instance=this_process().spec.instance,
        first=direct,
        last=direct + _PORTS_PER_DEVICE,
        user="Mooncake's Ascend transport",
    )


def _setting(name: str, default: int) -> int:
    return int(os.environ[name]) if os.environ.get(name, "").isdecimal() else default
