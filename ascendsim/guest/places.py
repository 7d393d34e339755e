"""Says where in the target's source a frame is, in words that are the same on every machine."""

import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
our_folders = [OURS]
target_folders: list[str] = []
user_packages: set[str] = set()
scratch = "\0"

# vLLM's own machinery between the API server, the engine core and the workers.
_PLUMBING = ("vllm/v1/engine/", "vllm/v1/executor/", "vllm/distributed/device_communicators/shm_broadcast.py")
_HELPERS = ("vllm/utils/", "vllm/logger.py")


def place(filename: str, line: int | None) -> str | None:
    """None if the file is not the target's."""
    for folder in target_folders:
        if filename.startswith((folder + os.sep, f"{folder}.py")):
            return f"{os.path.relpath(filename, os.path.dirname(folder))}:{line}"
    return None


def callers(frame: FrameType | None = None) -> Iterator[str]:
    """The target's frames, innermost first."""
    frame = frame or sys._getframe(1)
    while frame:
        if found := place(frame.f_code.co_filename, frame.f_lineno):
            yield found
        frame = frame.f_back


def telling(places: Iterable[str]) -> str | None:
    """The first that is not in a helper that everything calls."""
    return next((found for found in places if not found.startswith(_HELPERS)), None)


def here() -> str | None:
    return telling(callers())


def is_upstream(frame: FrameType | None) -> bool:
    """Whether the innermost caller that is neither a library nor ours is vLLM or vllm-ascend."""
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("vllm", "vllm_ascend") or package in user_packages:
            return package not in user_packages
        frame = frame.f_back
    return False


def is_plumbing(where: str | None) -> bool:
    return where is not None and where.startswith(_PLUMBING)


def scrub(text: str) -> str:
    """Shows the scratch folder as the root, so that the target's /tmp and HOME read as they would."""
    return text.replace(scratch, "")
