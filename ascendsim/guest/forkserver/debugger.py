"""This module gives `breakpoint()` a pdb that talks to the user's terminal through the coordinator.

The process does not end its turn meanwhile, so virtual time stands still everywhere.
"""

import io
import os
import pdb
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ascendsim.guest.eventloop import watchdog
from ascendsim.guest.instrument import attribution, locations
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.protocol.messages import Channel, Debugging

_channel: list[Callable[[], Channel]] = []  # Each fork gets another one.
_OURS = ("ascendsim.guest.*", "ascendsim.protocol.messages", "importlib.*")


def _ask(kind: Any, text: str) -> Any:
    channel = _channel[0]()
    channel.send(Debugging(kind, text))
    return channel.receive()


class _Terminal(io.StringIO):
    """pdb writes into this buffer. When it reads a line, the user sees the buffer and answers."""

    def taken(self) -> str:
        text = self.getvalue()
        self.seek(0)
        self.truncate()
        return text

    def readline(self, size: int | None = -1, /) -> str:  # type: ignore[override]
        return str(_ask("prompt", self.taken()))


class _Debugger(pdb.Pdb):
    """This pdb steps over our own code."""

    def __init__(self) -> None:
        self._terminal = _Terminal()
        super().__init__(stdin=self._terminal, stdout=self._terminal, skip=_OURS, nosigint=True, readrc=False)
        watchdog.stop()  # Code that is traced runs far more slowly.

    def get_stack(self, frame: FrameType | None, traceback: Any) -> tuple[list[tuple[FrameType, int]], int]:
        """Begin at the target's innermost frame, and not in the stand-in that has raised its error."""
        stack, last = super().get_stack(frame, traceback)
        own = (at for at in range(last, -1, -1) if locations.target_location(stack[at][0].f_code.co_filename, 0))
        return stack, last if frame else next(own, last)

    def postloop(self) -> None:
        _ask("resume", self._terminal.taken())

    def set_quit(self) -> None:
        _ask("quit", "")  # An exception in the target would look like its own failure.


def _place() -> str:
    if not (thread := this_process().thread_name()):
        return "the import"
    spec = this_process().spec
    return f"{spec.instance} ({spec.name}, {thread}), at {this_process().now_ns() / 1e9:.4f} s"


def _stop(*args: Any, **options: Any) -> None:
    frame: FrameType = sys._getframe(1)
    if os.environ.get("PYTHONBREAKPOINT") != "0":
        file, line = frame.f_code.co_filename, frame.f_lineno
        where = locations.target_location(file, line) or f"{file}:{line}"
        # A user's own program may give its debugger a script on standard input, as it could without us.
        _ask("stop" if attribution.is_the_users_process() else "breakpoint", f"{where}\n{_place()}")
        _Debugger().set_trace(frame)


def _post_mortem(error: BaseException) -> None:
    if error.__traceback__ and run_spec().watch.post_mortem and _ask("error", f"{_place()}: {error!r}"):
        debugger = _Debugger()
        debugger.reset()
        debugger.interaction(None, error.__traceback__)


def install(channel: Callable[[], Channel]) -> None:
    _channel.append(channel)
    sys.breakpointhook = pdb.set_trace = _stop
    attribution.error_watchers.append(_post_mortem)
