"""Takes what the target prints and logs. It is shown with --verbose; errors also go to the event log."""

import io
import logging
import re
import sys
from collections import Counter
from typing import Any

from ascendsim.events import ErrorLogged
from ascendsim.guest import blame, kernel, places

_EVENTS_PER_PLACE = 20
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_seen: Counter[str | None] = Counter()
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


def _on_record(record: logging.LogRecord) -> None:
    # An exception that is logged as an error and swallowed may be a gap of ours.
    if record.levelno >= logging.ERROR and kernel.current():
        if error := sys.exc_info()[1]:
            blame.check_for_gap(error)
        where = places.place(record.pathname, record.lineno)
        _seen[where] += 1
        if _seen[where] <= _EVENTS_PER_PLACE:
            kernel.emit(ErrorLogged, kernel.spec.instance, where, places.scrub(_text(record))[:500])


def _text(record: logging.LogRecord) -> str:
    try:
        return record.getMessage().strip().partition("\n")[0]
    except (TypeError, ValueError):
        return str(record.msg)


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
    make_record = logging.getLogRecordFactory()

    def factory(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        _on_record(record)
        return record

    logging.setLogRecordFactory(factory)
