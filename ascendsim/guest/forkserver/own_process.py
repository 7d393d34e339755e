"""These commands act on the OS process of a fork server: its lifetime, its scratch folder and its memory."""

import contextlib
import ctypes
import os
import shutil
import signal

from ascendsim.guest.instrument import coverage, locations
from ascendsim.protocol.messages import SCRATCH, SCRATCH_FD

_PR_SET_PDEATHSIG, _MADV_COLLAPSE, _HUGE_PAGE_BYTES = 1, 25, 2 << 20
_libc = ctypes.CDLL(None)
_has_scratch = False
_killed: list[int] = []
os.register_at_fork(after_in_child=_killed.clear)


def die_with_parent() -> None:
    """Make Linux end this process with its parent, even if the parent gets SIGKILL while this process is busy."""
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def outlive_parent() -> None:
    """Leave the parent's process group, and go on if the parent ends. The process still ends with its channel."""
    _libc.prctl(_PR_SET_PDEATHSIG, 0)
    os.setsid()


def end_child(pid: int) -> None:
    """Kill a child. Linux takes a while to free its memory, so it is reaped when a later one is killed."""
    os.kill(pid, signal.SIGKILL)
    _killed[:] = [each for each in (*_killed, pid) if not os.waitpid(each, os.WNOHANG)[0]]


def reap_children() -> None:
    while _killed:
        os.waitpid(_killed.pop(), 0)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def move_to(scratch: str, log: str) -> None:
    """Use another scratch folder and another log. What the imports left in the last folder is copied."""
    global _has_scratch
    if _has_scratch:
        shutil.copytree(f"{SCRATCH}/", scratch, copy_function=_copy_if_new, dirs_exist_ok=True)
    else:
        locations.add_scratch(SCRATCH)
    _has_scratch = True
    locations.add_scratch(scratch)
    os.chdir(scratch)
    for path, flags, targets in ((scratch, os.O_RDONLY, [SCRATCH_FD]), (log, os.O_WRONLY | os.O_APPEND, [1, 2])):
        opened = os.open(path, flags)
        for target in targets:
            os.dup2(opened, target)
        os.close(opened)
    coverage.reopen()


def _copy_if_new(source: str, destination: str) -> None:
    if not os.path.exists(destination):
        shutil.copy(source, destination)


def shared_memory() -> str | None:
    """Return the name of some shared memory of this process, other than the records of coverage."""
    with open("/proc/self/maps") as mappings:
        shared = [line for line in mappings if " rw-s " in line and not coverage.is_record(line)]
    return shared[0].split(maxsplit=5)[-1].strip() if shared else None


def use_huge_pages() -> None:
    """Put the heap on huge pages, so that a fork copies few page tables. Before Linux 6.1, this does nothing."""
    with open("/proc/self/maps") as mappings:
        heaps = [
            fields[0] for fields in map(str.split, mappings) if fields[1] == "rw-p" and fields[5:] in ([], ["[heap]"])
        ]
    for heap in heaps:
        start, end = (int(text, 16) for text in heap.split("-"))
        for page in range(start + -start % _HUGE_PAGE_BYTES, end - _HUGE_PAGE_BYTES + 1, _HUGE_PAGE_BYTES):
            _libc.madvise(ctypes.c_void_p(page), ctypes.c_size_t(_HUGE_PAGE_BYTES), _MADV_COLLAPSE)
