"""Catches a thread that uses the CPU and never waits.

On a real machine such a thread is preempted, and its loop may be waiting for another thread to set a flag. So it is
first made to sleep. Only if it goes on spinning is it reported.
"""

import signal
from types import FrameType

from ascendsim.events import ThreadSpun
from ascendsim.guest import kernel, places, this

_TICK_S = 1.0  # of this process's own CPU time
_PATIENT_TICKS = 8
_NAPS_S = (0.01, 1.0, 60.0)

work = 0  # counts device ops, which a long start-up does in plenty without waiting
_last = (0, 0)
_ticks = 0


def _importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _tick(number: int, frame: FrameType | None) -> None:
    global _last, _ticks
    if _last != (kernel.switches, work) or kernel.current() is None or _importing(frame):
        _last, _ticks = (kernel.switches, work), 0
        return
    _ticks += 1
    naps = _ticks - _PATIENT_TICKS
    if naps >= len(_NAPS_S):
        task = kernel.current()
        kernel.emit(ThreadSpun, this.spec.instance, this.spec.name, task and task.name, places.here())
        kernel.park()
    if naps >= 0:
        ticks = _ticks
        kernel.sleep(_NAPS_S[naps])
        _last, _ticks = (kernel.switches, work), ticks


def start() -> None:
    signal.signal(signal.SIGVTALRM, _tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_S, _TICK_S)
