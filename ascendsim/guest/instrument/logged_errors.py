"""This module puts what the target logs as an error into the event log."""

import logging
import sys
from collections import Counter
from typing import Any

from ascendsim.events import ErrorLogged
from ascendsim.guest.instrument import attribution, locations
from ascendsim.guest.instrument.process_context import this_process

_EVENTS_PER_PLACE = 20
_seen: Counter[str | None] = Counter()


def _on_record(record: logging.LogRecord) -> None:
    # An exception that is logged as an error and swallowed may be a gap of ours.
    if record.levelno >= logging.ERROR and this_process().thread_name():
        if error := sys.exc_info()[1]:
            attribution.check_for_gap(error)
            for watcher in attribution.error_watchers:
                watcher(error)
        where = locations.target_location(record.pathname, record.lineno)
        _seen[where] += 1
        if _seen[where] <= _EVENTS_PER_PLACE:
            text = _short(_text(record))
            handled = _short(f"{type(error).__name__}: {error}") if error else None
            this_process().emit(
                ErrorLogged, instance=this_process().spec.instance, where=where, message=text, exception=handled
            )


def _short(text: str) -> str:
    return locations.strip_scratch_path(text.partition("\n")[0])[:500]


def _text(record: logging.LogRecord) -> str:
    try:
        return record.getMessage().strip().partition("\n")[0]
    except (TypeError, ValueError):
        return str(record.msg)


def install() -> None:
    make_record = logging.getLogRecordFactory()

    def factory(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        _on_record(record)
        return record

    logging.setLogRecordFactory(factory)
