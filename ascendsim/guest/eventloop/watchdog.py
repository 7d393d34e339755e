"""The watchdog catches a thread that uses the CPU and never waits.

On a real machine such a thread is preempted, and its loop may be waiting for another thread to set a flag. So the
watchdog first makes the thread sleep, and reports it only if it goes on looping.
"""

import signal
from types import FrameType

from ascendsim.events import ThreadSpun
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution, locations
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.protocol import services

_TICK_S = 1.0  # of this process's own CPU time
_PATIENT_TICKS = 8
_LIBRARY_TICKS = 300  # One call of a library may take long without being a loop, as when Numba compiles.
_NAPS_S = (0.01, 1.0, 60.0)

_progress = 0  # This counts device ops, because a long start-up does many of them without waiting.
_last = (0, 0)
_ticks = 0
_call: FrameType | None = None
_call_ticks = 0


def note_progress() -> None:
    global _progress
    _progress += 1


def _importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def _is_in_one_long_call(frame: FrameType | None) -> bool:
    """Return whether the target's code is still in the same call of a library as at the last tick."""
    global _call, _call_ticks
    callee = None
    while frame and not locations.target_location(frame.f_code.co_filename, 0):
        callee, frame = frame, frame.f_back
    file = callee.f_code.co_filename if frame and callee else "<none>"
    is_same = callee is _call and not file.startswith("<") and not locations.our_location(file, 0)
    _call, _call_ticks = callee, _call_ticks + 1 if is_same else 0
    return is_same and _call_ticks < _LIBRARY_TICKS


def _is_the_users(frame: FrameType | None) -> bool:
    return attribution.is_the_users_process() and not locations.is_upstream(frame)


def _tick(number: int, frame: FrameType | None) -> None:
    global _last, _ticks, _call
    if _last != (loop.switches, _progress) or loop.current() is None or _importing(frame):
        _last, _ticks, _call = (loop.switches, _progress), 0, None
        return
    if _is_in_one_long_call(frame):
        return
    _ticks += 1
    naps = _ticks - _PATIENT_TICKS
    if naps >= len(_NAPS_S) and _is_the_users(frame):  # A user's own program may compute for as long as it likes.
        naps = 0
        loop.call(services.Processes.look_at_the_clock)
    if naps >= len(_NAPS_S):
        process = this_process()
        loop.emit(
            ThreadSpun,
            instance=process.spec.instance,
            process=process.spec.name,
            thread=process.thread_name() or "",
            where=locations.here(),
        )
        loop.park()
    if naps >= 0:
        ticks = _ticks
        loop.sleep(_NAPS_S[naps])
        _last, _ticks = (loop.switches, _progress), ticks


def start() -> None:
    signal.signal(signal.SIGVTALRM, _tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, _TICK_S, _TICK_S)


def stop() -> None:
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
