"""This module tells a real process which faults are due."""

import functools
from pathlib import Path

from ascendsim.events import FaultInjected
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.interfaces import Fault
from ascendsim_backend.shared_faults import SharedFaults


@functools.cache
def shared() -> SharedFaults | None:
    faults = SharedFaults(Path(run_spec().folder))
    return faults if faults.exists() else None


def draw(counted: str) -> dict[str, Fault]:
    due = faults.draw(counted) if (faults := shared()) else {}
    for fault in due.values():
        this_process().emit(
            FaultInjected, kind=fault.kind, instance=this_process().spec.instance, seconds=fault.seconds
        )
    return due


def lasting(kind: str) -> list[Fault]:
    return faults.lasting(kind) if (faults := shared()) else []
