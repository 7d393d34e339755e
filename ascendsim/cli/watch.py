"""With `--watch`, a command runs again whenever a file that it has read changes."""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ascendsim.cli.console import complain
from ascendsim.errors import AscendsimError
from ascendsim.files import watched
from ascendsim.report.comparing.changes import changes
from ascendsim.report.output.terminal import plain
from ascendsim.report.report import Report
from ascendsim.sim.processes.fork_server import ForkServer
from ascendsim.sim.processes.scratch import own_scratch
from ascendsim.sim.processes.servers import Lender
from ascendsim.sim.processes.warm import client
from ascendsim.sim.processes.warm.levels import Levels, Progress
from ascendsim.sim.processes.warm.messages import Order
from ascendsim.sim.processes.warm.stamps import Stamps, tree

_POLL_S = 0.2


def watch(command: Callable[[Lender], Report | None]) -> NoReturn:
    """Run the command until the user ends us. Without a warm server, we keep the target imported ourselves."""
    sys.dont_write_bytecode = True  # Python would take the bytecode of a mock for that of a quick, small edit.
    last: Report | None = None
    with own_scratch() as folder, Levels(folder) as levels:

        def lend(order: Order, scratch: Path, progress: Progress) -> ForkServer | None:
            return client.borrow(order, scratch, progress) or levels.lend(order, scratch, progress)

        while True:
            read = _Inputs()
            try:
                with watched.listening(read.add):
                    report = command(lend)
            except AscendsimError as error:
                if not read.paths:  # No edit can correct it.
                    raise
                complain(f"error: {error}")
            else:
                if last and report:
                    print("", *map(plain, changes(last, report)), sep="\n")
                last = report
            sys.stdout.flush()
            complain("Watching for changes. Ctrl-C ends it.")
            levels.catch_up(lambda text: None)
            complain(f"\n{read.wait_for_change()} has changed.")
            read.forget_modules()


class _Inputs:
    """These files decide a run. When one of them changes, `--watch` runs it again."""

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self._stamps = Stamps()

    def add(self, path: Path) -> None:
        if path not in self.paths:
            self.paths.add(path)
            self._stamps.add(tree(path))

    def wait_for_change(self) -> str:
        """Return a path that has changed, once the changes have ended. An editor or git writes in several steps."""
        while (changed := self._stamps.changed()) is None:
            time.sleep(_POLL_S)
        while True:
            (latest := Stamps()).add(each for path in self.paths for each in tree(path))
            time.sleep(_POLL_S)
            if latest.changed() is None:
                return changed

    def forget_modules(self) -> None:
        """Make Python import the user's mocks anew. Some of them run in this process."""
        for name, module in list(sys.modules.items()):
            with contextlib.suppress(TypeError, KeyError):
                if not self.paths.isdisjoint((file := Path(vars(module)["__file__"]), *file.parents)):
                    del sys.modules[name]
        importlib.invalidate_caches()
