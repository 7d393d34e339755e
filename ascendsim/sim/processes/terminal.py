"""This module is the user's end of a debugger, which runs in a simulated process or in a mock."""

import contextlib
import os
import pdb
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ascendsim.errors import AscendsimError
from ascendsim.protocol.messages import Debugging

_REMEDY = "Run the command in a terminal, or take the breakpoint out. With pytest, add -s."


class _InMock(pdb.Pdb):
    """This pdb runs in the command's own process."""

    def set_quit(self) -> None:
        sys.settrace(None)
        terminal.answer(Debugging("quit", ""))


class Terminal:
    """This class shows a debugger's output to the user, and reads the user's commands."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Runs that go side by side take turns.
        self.hide_progress: Callable[[], None] = lambda: None
        self.waited_s = 0.0  # A time limit leaves this out.
        self._has_shown_error = False

    def require(self, what: str, where: str = "") -> None:
        if not (sys.stdin and sys.stdin.isatty()):
            raise AscendsimError(f"{what} needs a terminal, and there is none", _REMEDY, where)

    def answer(self, message: Debugging) -> object:
        kind, text = message
        if kind == "quit":
            raise AscendsimError("the debugger has ended the run", "`continue` lets a run go on to its verdict.")
        if kind == "prompt":
            return self._read(text)
        if kind == "error" and self._has_shown_error:
            return False
        if kind in ("breakpoint", "stop"):
            where, _, text = text.partition("\n")
            if kind == "breakpoint":
                self.require("this breakpoint", where)
        self._has_shown_error |= kind == "error"
        self.hide_progress()
        print(text if kind == "resume" else f"Stopped in {text}\n", end="")
        return True

    def stop_in_mock(self, *args: Any, **options: Any) -> None:
        """Replace `breakpoint()` in the command's own process, where some of a user's mocks run."""
        frame = sys._getframe(1)
        if os.environ.get("PYTHONBREAKPOINT") != "0":
            self.answer(Debugging("breakpoint", f"{frame.f_code.co_filename}:{frame.f_lineno}\na mock"))
            _InMock(nosigint=True).set_trace(frame)

    def _read(self, output: str) -> str:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  # With it, `input` has a history.
        shown, newline, prompt = output.rpartition("\n")
        print(shown + newline, end="")
        began_s = time.monotonic()
        try:
            return input(prompt) + "\n"
        except EOFError:
            return ""
        finally:
            self.waited_s += time.monotonic() - began_s


terminal = Terminal()
