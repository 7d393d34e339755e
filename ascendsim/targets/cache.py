"""Each entry of the cache is either whole or absent, even if several runs share the cache or a run is killed."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from ascendsim.errors import TargetError

Progress = Callable[[str], None]


class Cache:
    def __init__(self, root: Path | None = None, progress: Progress = lambda text: None) -> None:
        chosen = root or os.environ.get("ASCENDSIM_CACHE") or platformdirs.user_cache_dir("ascendsim")
        self.root = Path(chosen).expanduser().absolute()
        self.progress = progress

    @property
    def bytecode(self) -> Path:
        """Return the folder for compiled modules. With it, nothing is written into a checkout."""
        return self.root / "bytecode"

    def entries(self, kind: str) -> list[Path]:
        return sorted(path for path in (self.root / kind).glob("[!.]*") if path.is_dir())

    def ensure(self, kind: str, name: str, build: Callable[[Path, Path], None]) -> Path:
        """Return the entry's folder. If it is missing, `build(folder, scratch)` fills a new one first."""
        entry = self.root / kind / name
        if entry.is_dir():
            return entry
        with self._staging(entry) as staging:
            if not entry.is_dir():
                folder, scratch = staging / "entry", staging / "scratch"
                folder.mkdir()
                scratch.mkdir()
                build(folder, scratch)
                folder.rename(entry)
        return entry

    def remove(self, entry: Path) -> None:
        with self._staging(entry) as staging:
            if entry.is_dir():
                entry.rename(staging / "entry")
        shutil.rmtree(self.bytecode / entry.relative_to(entry.anchor), ignore_errors=True)

    @contextmanager
    def _staging(self, entry: Path) -> Iterator[Path]:
        """Lock the entry, and yield an empty folder beside it. Remove first what a killed run left there."""
        staging = entry.with_name(f".{entry.name}.partial")
        lock = filelock.FileLock(entry.with_name(f".{entry.name}.lock"))
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                self.progress(f"Waiting for another ascendsim that is working on {entry.name}")
                lock.acquire()
            try:
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                yield staging
            finally:
                shutil.rmtree(staging, ignore_errors=True)
                lock.release()
        except OSError as error:
            raise TargetError(
                f"cannot write to the cache: {error.strerror or error}",
                "Make room there, or set ASCENDSIM_CACHE to a folder that you can write to.",
                where=str(self.root),
            ) from error
