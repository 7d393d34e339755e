"""The turns of one instant run side by side, and files are the only thing that they share. This module orders them.

Before a turn touches a file that another process may touch too, it waits until all earlier turns have ended.
"""

import os
from collections.abc import Callable
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.protocol.messages import MODEL_FOLDER

_wait_for_earlier_turns: list[Callable[[], None]] = []
watchers: list[Callable[[Any], None]] = []  # These get each path before it is used.
_ordered_turn = 0  # This turn has waited already.


def note_access(path: Any) -> None:
    """Wait if the path is in the run's folder, where connectors keep their files. Nobody writes the model's."""
    for watcher in watchers:
        watcher(path)
    if _ordered_turn == loop.turns or isinstance(path, int) or not loop.current():
        return
    folder, full = run_spec().folder, os.path.abspath(os.fsdecode(path))
    if full.startswith(f"{folder}/") and not full.startswith(f"{folder}/{MODEL_FOLDER}"):
        wait_for_earlier_turns()


def wait_for_earlier_turns() -> None:
    global _ordered_turn
    if _ordered_turn != loop.turns:
        _ordered_turn = loop.turns
        _wait_for_earlier_turns[0]()


def install(wait: Callable[[], None]) -> None:
    """The audit hook sees every other access to a file, but not `os.stat`."""
    stat = os.stat

    def ordered_stat(path: Any, **options: Any) -> os.stat_result:
        note_access(path)
        return pass_on(stat, path, **options)

    _wait_for_earlier_turns.append(wait)
    os.stat = ordered_stat
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        abilities.add(ordered_stat)
