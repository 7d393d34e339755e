"""This module names a place in the target's source, in words that are the same on every machine."""

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType

from ascendsim.events import Frame, Stack
from ascendsim.files.package import PACKAGE
from ascendsim.protocol import messages

_our_folders = [f"{PACKAGE}{os.sep}"]
_target_folders: list[str] = []
_user_packages: set[str] = set()
_scratch_paths: list[str] = []
_library_folders: list[str] = []  # These are known only in a run of a user's own program.

# vLLM's own machinery between the API server, the engine core and the workers.
_PLUMBING = ("vllm/v1/engine/", "vllm/v1/executor/", "vllm/distributed/device_communicators/shm_broadcast.py")
_DEEPEST = 3
_HELPERS = ("vllm/utils/", "vllm/logger.py")


def add_target(folders: Iterable[str]) -> None:
    """Count the packages in these folders as the target."""
    _target_folders.extend(folders)
    _name_in_the_target.cache_clear()


def add_user_packages(run: messages.RunSpec) -> None:
    """Register the user's own packages. A user's connector is under test, so it counts as the target."""
    _user_packages.update(run.user_packages)
    add_target(os.path.join(run.user_packages[name], name) for name in run.connector_packages)


def add_libraries(folders: Iterable[str]) -> None:
    """Name all the folders of libraries. From now on, any other code that is not the target's or ours is the user's."""
    _library_folders.extend(os.path.join(folder, "") for folder in folders)
    is_users.cache_clear()


@functools.cache
def is_users(path: str) -> bool:
    """Return whether a file or a folder belongs to a user's own program."""
    if not _library_folders or (path.startswith("<") and path != "<stdin>"):
        return False
    return not os.path.join(path, "").startswith(
        (*_library_folders, *_our_folders, *(f"{each}/" for each in _target_folders))
    )


def is_users_frame(frame: FrameType) -> bool:
    """Return whether a frame runs the user's code. Code that a library has generated belongs to that library."""
    file = frame.f_code.co_filename
    if file == "<string>":
        return bool(_library_folders) and frame.f_globals.get("__name__") == "__main__"
    return is_users(file)


def add_ours(package: ModuleType) -> None:
    _our_folders.append(package.__path__[0] + os.sep)


def add_scratch(path: str) -> None:
    """Register one more path of the scratch folder."""
    _scratch_paths.append(path)


def in_scratch(path: str) -> bool:
    return path.startswith(tuple(_scratch_paths))


def target_folders() -> tuple[str, ...]:
    return tuple(_target_folders)


def our_location(filename: str, line: int | None) -> str | None:
    """Return "file:line" if the file is ascendsim's own, or else None."""
    for folder in _our_folders:
        if filename.startswith(folder):
            return f"{os.path.relpath(filename, os.path.join(folder, os.pardir))}:{line}"
    return None


def target_location(filename: str, line: int | None) -> str | None:
    """Return "file:line" if the file is the target's, or else None."""
    name = _name_in_the_target(filename)
    return name and f"{name}:{line}"


@functools.cache
def _name_in_the_target(filename: str) -> str | None:
    for folder in _target_folders:
        if filename.startswith((folder + os.sep, f"{folder}.py")):
            return os.path.relpath(filename, os.path.dirname(folder))
    return None


def callers(frame: FrameType | None = None) -> Iterator[str]:
    """Yield the locations of the target's frames, the innermost first."""
    frame = frame or sys._getframe(1)
    while frame:
        if found := target_location(frame.f_code.co_filename, frame.f_lineno):
            yield found
        frame = frame.f_back


def first_relevant(locations: Iterable[str]) -> str | None:
    """Return the first location that is not in one of vLLM's general helpers."""
    return next((found for found in locations if not found.startswith(_HELPERS)), None)


def here() -> str | None:
    return first_relevant(callers())


def stack(frame: FrameType | None = None, without: re.Pattern[str] | None = None, most: int = _DEEPEST) -> Stack:
    """Return the innermost few of the target's frames, without vLLM's general helpers."""
    frame, found = frame or sys._getframe(1), list[Frame]()
    while frame and len(found) < most:
        where = target_location(frame.f_code.co_filename, frame.f_lineno)
        if where and not where.startswith(_HELPERS) and not (without and without.match(where)):
            found.append(Frame(where, frame.f_code.co_name))
        frame = frame.f_back
    return tuple(found)


def is_upstream(frame: FrameType | None) -> bool:
    """Return whether the nearest caller is vLLM or vllm-ascend, and not a user's own code.

    Libraries and our code are skipped.
    """
    while frame and not is_users_frame(frame):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("vllm", "vllm_ascend") or package in _user_packages:
            return package not in _user_packages
        frame = frame.f_back
    return False


def sender() -> str:
    """Return the name of the target's function that sends a message. One that is named after ZeroMQ only helps."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        if code.co_filename.startswith(target_folders()) and "zmq" not in code.co_name:
            return code.co_name
        frame = frame.f_back
    return ""


def is_client(where: str | None) -> bool:
    """Return whether this place is in one of vLLM's clients. It saves only the results that its user has asked for."""
    return where is not None and where.startswith("vllm/benchmarks/")


def is_plumbing(where: str | None) -> bool:
    return where is not None and where.startswith(_PLUMBING)


def strip_scratch_path(text: str) -> str:
    """Show the scratch folder as the root, so that the target's /tmp and HOME read as they would."""
    for path in _scratch_paths:
        text = text.replace(path, "")
    return text
