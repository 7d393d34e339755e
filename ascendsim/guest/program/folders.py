"""The target writes into its working folder and its home folder. So it gets both from the run, and not from the user.

Its working folder has a link to each of the user's files, so that a relative path still finds them.
"""

import contextlib
import os
import sys
import zlib
from types import FrameType
from typing import Any

from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.protocol.messages import SCRATCH

_PATH_MODULES = ("os", "posixpath", "pathlib")
_HOME = f"{SCRATCH}/home"
_real_getcwd, _real_expanduser = os.getcwd, os.path.expanduser


def _mirror() -> str:
    folder = _real_getcwd()
    if locations.in_scratch(folder):
        return folder
    mirror = f"{run_spec().folder}/working-{zlib.crc32(os.fsencode(folder)):08x}"
    os.makedirs(mirror, exist_ok=True)
    for name in set(os.listdir(folder)) - set(os.listdir(mirror)):
        with contextlib.suppress(FileExistsError):
            os.symlink(os.path.join(folder, name), os.path.join(mirror, name))
    return mirror


def _is_asked_by_the_target() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PATH_MODULES:
        frame = frame.f_back
    where = locations.target_location(frame.f_code.co_filename, 0) if frame else None
    return bool(where) and not locations.is_client(where)


def _getcwd() -> str:
    return _mirror() if _is_asked_by_the_target() else _real_getcwd()


def _expanduser(path: Any) -> Any:
    head, slash, rest = os.fsdecode(path).partition("/")
    return f"{_HOME}{slash}{rest}" if head == "~" and _is_asked_by_the_target() else _real_expanduser(path)


def leave_the_users() -> None:
    """Move a process of an instance out of the user's folders altogether."""
    os.chdir(_mirror())
    os.environ["HOME"] = _HOME


def install() -> None:
    os.getcwd, os.path.expanduser = _getcwd, _expanduser
