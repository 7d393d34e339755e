"""This module captures what the target prints and logs, for --verbose."""

import io
import logging
import logging.config
import re
import sys
from collections.abc import Callable
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations, logged_errors

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_wanted = True
_forward: list[Callable[[int, str], None]] = []


class _Lines(io.TextIOBase):
    """This stream puts each line, with its virtual time, into the event loop's log."""

    encoding = "utf-8"

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._partial = descriptor, ""

    def write(self, text: str) -> int:
        if _forward:
            _forward[0](self._descriptor, text)
        elif _wanted:
            *lines, self._partial = (self._partial + text.replace("\r", "\n")).split("\n")
            loop.log.extend(
                (loop.now_ns, _COLOUR.sub("", locations.strip_scratch_path(line))) for line in lines if line.strip()
            )
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor


def _make_set_level_cheap() -> None:
    """Make `setLevel` cheap. It empties the cache of every logger, and vLLM calls it for thousands of loggers."""
    manager: Any = logging.Logger.manager
    is_enabled, filled = logging.Logger.isEnabledFor, list(manager.loggerDict.values())

    def is_enabled_for(logger: Any, level: int) -> bool:
        if not logger._cache:
            filled.append(logger)
        return is_enabled(logger, level)

    def clear() -> None:
        while filled:
            getattr(filled.pop(), "_cache", {}).clear()

    filled.append(logging.root)
    logging.Logger.isEnabledFor, manager._clear_cache = is_enabled_for, clear  # type: ignore[assignment, method-assign]


def _make_configuring_cheap() -> None:
    """Make `dictConfig` cheap. It looks up each logger in a list of all vLLM's loggers, and each worker calls it."""
    config: Any = logging.config
    handle = config._handle_existing_loggers
    config._handle_existing_loggers = lambda existing, children, disable: handle(existing, set(children), disable)


def forward(write: Callable[[int, str], None]) -> None:
    """Give all further text to this function, with the descriptor of its stream."""
    _forward[:] = [write]


def show(wanted: bool) -> None:
    global _wanted
    _wanted = wanted


def install() -> None:
    """Replace the standard streams. Call this before the target's log handlers take hold of them."""
    _make_set_level_cheap()
    _make_configuring_cheap()
    sys.stdout, sys.stderr = _Lines(1), _Lines(2)
    logged_errors.install()
