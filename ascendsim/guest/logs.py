"""Takes what the target prints and logs. It is shown with --verbose."""

import io
import logging
import re
import sys
from typing import Any

from ascendsim.guest import kernel, logged_errors, places

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
wanted = True


class _Lines(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._partial = descriptor, ""

    def write(self, text: str) -> int:
        if wanted:
            *lines, self._partial = (self._partial + text.replace("\r", "\n")).split("\n")
            kernel.log.extend((kernel.now_ns, _COLOUR.sub("", places.scrub(line))) for line in lines if line.strip())
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor


def _make_set_level_cheap() -> None:
    """Each `setLevel` empties the cache of every logger, and vLLM calls it for each of thousands, in each process."""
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


def install() -> None:
    """Before the target's handlers take hold of the streams."""
    _make_set_level_cheap()
    sys.stdout, sys.stderr = _Lines(1), _Lines(2)
    logged_errors.install()
