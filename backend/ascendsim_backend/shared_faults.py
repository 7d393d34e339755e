"""The processes of a real run share one fault plan, in a file. A run without faults has no such file."""

import contextlib
import fcntl
import pickle
import time
from collections.abc import Iterator
from pathlib import Path

from ascendsim.interfaces import Fault
from ascendsim.protocol.fault_plan import FaultPlan


class SharedFaults:
    """This class reads and changes a run's fault plan, in a file that the processes lock in turn."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "faults"

    def create(self) -> None:
        self._file.write_bytes(pickle.dumps(FaultPlan()))

    def add(self, fault: Fault) -> None:
        with self._locked() as plan:
            plan.add(fault, time.monotonic_ns())

    def draw(self, counted: str) -> dict[str, Fault]:
        with self._locked() as plan:
            return plan.draw(counted)

    def lasting(self, kind: str) -> list[Fault]:
        with self._locked() as plan:
            return plan.lasting(kind, time.monotonic_ns())

    def exists(self) -> bool:
        return self._file.exists()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[FaultPlan]:
        with self._file.open("r+b", buffering=0) as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            yield (plan := pickle.loads(stream.readall()))
            stream.seek(0)
            stream.write(pickle.dumps(plan))  # One write is whole, even if a fault kills this process.
