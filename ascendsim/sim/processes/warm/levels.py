"""The levels keep fork servers imported: the libraries in a lower server, and each target in a fork of that.

Nothing ever runs in a level. Each command gets a fork of its own, so it can neither disturb nor notice another command.
"""

import contextlib
import hashlib
import json
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from ascendsim.files.atomic import replace_file
from ascendsim.launch.environment import metadata_of
from ascendsim.protocol.commands import Server
from ascendsim.protocol.messages import Imported
from ascendsim.sim.processes.fork_server import ForkServer, compiling_ahead
from ascendsim.sim.processes.guests import ServerLostError
from ascendsim.sim.processes.scratch import make_scratch
from ascendsim.sim.processes.warm.messages import Order
from ascendsim.sim.processes.warm.stamps import Stamps

MOST_BYTES = 2 << 30  # A lower level holds about 0.5 GB, and an upper level 0.25 GB more.
UNUSED_S = 10 * 60
_IMPORTING = "Importing the libraries"

Progress = Callable[[str], None]


@dataclass(eq=False)
class _Level:
    """A level is a fork server, with the stamps of the files that it has imported."""

    key: object
    server: ForkServer
    env: Mapping[str, str]
    stamps: Stamps
    roots: tuple[str, ...]  # Only the paths in these folders are stamped.
    libraries: frozenset[str] = frozenset()
    lower: "_Level | None" = None
    used_s: float = field(default_factory=time.monotonic)

    def load(self, step: Callable[[], Imported], tick: Callable[[], None]) -> Imported:
        began_ns, self.server.while_waiting = time.time_ns(), tick
        imported = step()
        self.stamps.add((path for path in imported.paths if f"{path}/".startswith(self.roots)), began_ns)
        return imported


class Levels:
    """Only one thread may use the levels, and that thread must last, because a lower level dies with it."""

    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._lowers: list[_Level] = []  # Both lists have the most recently used level last.
        self._uppers: list[_Level] = []
        self._last: tuple[Order, _Level] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for level in (*self._uppers, *self._lowers):
            self._drop(level)

    def lend(self, order: Order, scratch: Path, progress: Progress) -> ForkServer | None:
        """Return a new fork of a level that is up to date, or None if the level fails. `progress` may raise."""
        used: list[_Level] = []
        try:
            with compiling_ahead(order.key, scratch):
                upper, failed = self._upper(order, used, progress)
            server = upper.server.branch(scratch)
        except BaseException as error:
            for level in used:
                self._drop(level)
            if isinstance(error, ServerLostError):
                return None
            raise
        if failed:  # The cause may pass, as a lack of memory does. So the next command tries again.
            self._drop(upper)
        self.tidy()
        return server

    def catch_up(self, progress: Progress) -> None:
        """Let the lower level import the libraries that the last target turned out to need."""
        if self._last is None:
            return
        (order, upper), self._last = self._last, None
        lower = self._find(self._lowers, order.key.interpreter, order)
        if lower is None or upper not in self._uppers:
            return
        try:
            names = upper.server.ask(Server.libraries)
            if not lower.libraries.issuperset(names):
                _save_libraries(order, names)
                self._load_libraries(lower, names, progress)
        except ServerLostError:
            self._drop(lower)

    def _upper(self, order: Order, used: list[_Level], progress: Progress) -> tuple[_Level, bool]:
        """Return the order's upper level, and whether its import failed. Add the level that works to `used`."""
        target, failed = order.key.target, False
        image = target.image(order.key.interpreter.generation)
        key = order.key.interpreter, order.key.coverage, target.ascend, target.vllm, metadata_of(target), image

        def tick() -> None:
            progress(f"Importing vllm-ascend {target.name}")

        if (upper := self._find(self._uppers, key, order)) is None:
            lower = self._lower(order, used, progress)
            server = lower.server.branch(make_scratch(self._folder))
            roots = (*lower.roots, f"{target.ascend.folder}/", f"{target.vllm.folder}/")
            upper = _Level(key, server, order.env, lower.stamps.copy(), roots, lower=lower)
            self._uppers.append(upper)
            used[:] = [upper]
            tick()
            failed = upper.load(lambda: server.load_target(order.env, order.key), tick).failed
            self._last = order, upper
        used[:] = [upper]
        if not upper.server.history.architectures.issuperset(order.architectures):
            upper.load(lambda: upper.server.load_model(order.env, order.architectures), tick)
        return upper, failed

    def _lower(self, order: Order, used: list[_Level], progress: Progress) -> _Level:
        interpreter = order.key.interpreter
        if lower := self._find(self._lowers, interpreter, order):
            used[:] = [lower]
            return lower
        server = ForkServer.start(interpreter, make_scratch(self._folder), borrowed=True)
        lower = _Level(interpreter, server, order.env, Stamps(), tuple(f"{each}/" for each in interpreter.runtime))
        self._lowers.append(lower)
        used[:] = [lower]
        lower.load(lambda: server.load_world(order.env, interpreter.generation), lambda: progress(_IMPORTING))
        self._load_libraries(lower, _saved_libraries(order), progress)
        return lower

    def _load_libraries(self, lower: _Level, names: list[str], progress: Progress) -> None:
        lower.load(lambda: lower.server.load_libraries(lower.env, names), lambda: progress(_IMPORTING))
        lower.libraries = lower.libraries.union(names)

    def _find(self, levels: list[_Level], key: object, order: Order) -> _Level | None:
        for level in [each for each in levels if each.key == key]:
            if level.stamps.changed() or not level.server.is_alive():
                self._drop(level)
            elif level.server.suits(order.env):
                levels.remove(level)
                levels.append(level)
                for each in filter(None, (level, level.lower)):
                    each.used_s = time.monotonic()
                return level
        return None

    def tidy(self, unused_s: float = UNUSED_S) -> None:
        """Drop the levels that have not been used for a while, and more if the rest take too much memory.

        The last target and its libraries always stay.
        """
        needed = [each for upper in self._uppers[-1:] for each in (upper, upper.lower)]
        others = [level for level in (*self._uppers, *self._lowers) if level not in needed]
        for level in sorted(others, key=lambda level: level.used_s):
            if time.monotonic() - level.used_s > unused_s or self.held_bytes() > self._most_bytes:
                self._drop(level)

    def held_bytes(self) -> int:
        return sum(level.server.held_bytes() for level in (*self._uppers, *self._lowers))

    def _drop(self, level: _Level) -> None:
        for levels in (self._uppers, self._lowers):
            if level in levels:
                levels.remove(level)
        level.server.close()
        shutil.rmtree(level.server.scratch, ignore_errors=True)


def _libraries_file(order: Order) -> Path:
    """Return the file that lists what this vLLM imported last time. With it, both levels share those modules."""
    interpreter = order.key.interpreter
    name = hashlib.sha256(ascii((interpreter.runtime, order.key.target.vllm)).encode()).hexdigest()
    return interpreter.bytecode / f"libraries-{name}.json"


def _saved_libraries(order: Order) -> list[str]:
    with contextlib.suppress(OSError, ValueError):
        return list(json.loads(_libraries_file(order).read_text()))
    return []


def _save_libraries(order: Order, names: list[str]) -> None:
    file = _libraries_file(order)
    with contextlib.suppress(OSError):
        replace_file(file, json.dumps(names).encode())
