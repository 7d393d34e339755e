"""A command keeps its files in a scratch folder. If it is killed, the next command removes that folder."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

_PREFIX, _LOCK = "ascendsim-", "owner.lock"
_LONGEST_TMPDIR = 30  # The ipc paths of a real backend lie in the scratch folder, and may have only 107 characters.


def make_scratch(parent: str | Path, prefix: str = "") -> Path:
    scratch = Path(tempfile.mkdtemp("", prefix, parent)).resolve()
    for name in ("home", "tmp"):
        (scratch / name).mkdir()
    return scratch


@contextlib.contextmanager
def own_scratch() -> Iterator[Path]:
    """Yield a new folder. It is locked for as long as this process lives."""
    parent = os.path.realpath(tempfile.gettempdir())
    scratch = make_scratch(parent if len(parent) <= _LONGEST_TMPDIR else "/tmp", _PREFIX)
    try:
        with FileLock(unnamed := scratch / f"new-{_LOCK}", thread_local=False):
            unnamed.rename(scratch / _LOCK)  # Nobody sees the lock before we hold it.
            _remove_abandoned(scratch.parent)
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # A lock that is held raises a TimeoutError.
            if (folder / _LOCK).exists() and folder.lstat().st_uid == os.getuid():
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)
