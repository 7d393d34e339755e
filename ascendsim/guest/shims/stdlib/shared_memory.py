"""Shared memory is modelled only as a table of weights, which the ranks of a host share while they load the model."""

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu.device import npu
from ascendsim.guest.shims.stdlib.pipes import new_pipe


class SharedMemory:
    """This stands in for shared memory that holds weights. Its name contains its size.

    Nobody reads the values of weights, so each process gets zeros of its own.
    """

    def __init__(self, name: str | None = None, create: bool = False, size: int = 0, **options: object) -> None:
        if not npu.loading_weights or create == bool(name):
            unsupported("shared memory")
        self.name = name or f"psm_{new_pipe()}_{size}"
        self.size = int(self.name.rpartition("_")[2])
        self.buf = npu.allocator.host_table(self.size).data

    def close(self) -> None:
        """Do nothing, because the zeros cost no memory."""

    unlink = close
