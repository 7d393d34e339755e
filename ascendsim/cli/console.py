"""Progress, the target's logs and error messages go to standard error. Standard output holds only results."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from ascendsim.report.output.terminal import plain

UNUSABLE, CRASHED = 2, 3
_REPEAT_S = 10


def complain(text: str) -> None:
    print(plain(text), file=sys.stderr)


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """Show a spinner on a terminal.

    Elsewhere, print a line for each phase, and one every few seconds within a phase.
    """
    console = Console(stderr=True)
    if console.is_terminal:
        from ascendsim.sim.processes.terminal import terminal

        with console.status("") as status:
            terminal.hide_progress = status.stop
            yield lambda text: status.update(Text(plain(text)))
        return
    last_phase, last_s = "", 0.0

    def show(text: str) -> None:
        nonlocal last_phase, last_s
        phase = re.sub(r": \d.*", "", text)
        if phase != last_phase or time.monotonic() - last_s > _REPEAT_S:
            last_phase, last_s = phase, time.monotonic()
            complain(text)

    yield show
