"""A Triton kernel may store outside its tensor, which on a device hits a neighbour. This module reports that."""

from ascendsim.events import TensorOverrun
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process

_reported: set[str] = set()


def report(kernel: str, size_bytes: int, beyond_bytes: int) -> None:
    if kernel not in _reported:
        _reported.add(kernel)
        instance = this_process().spec.instance
        loop.record(TensorOverrun(loop.now_ns, instance, kernel, size_bytes, beyond_bytes, locations.here()))
