"""Each entry of the cache is either whole or absent, even if several runs share the cache or a run is killed.

An entry that something else has damaged is built again.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from ascendsim.errors import TargetError
from ascendsim.files.cache_folder import cache_folder
from ascendsim.targets.inventory import Inventory, evident_damage

Progress = Callable[[str], None]
Build = Callable[[Path, Path], None]

# These folders have no entries. Other programs fill them, or a real backend keeps its logs there.
_PLAIN_FOLDERS = ("bytecode", "triton", "vllm-cache-cpu", "vllm-cache-npu", "logs", "modelscope")
_KINDS = ("vllm_ascend", "vllm_ascend_sources", "vllm_ascend_examples", "vllm", "torch_npu", "meta_kernels")
_KINDS_OF_RUNS = ("runtimes", "weights", "commits", "gate")
_LARGE_ENTRY_FILES, _RECHECK_S = 2000, 60
_checked_at: dict[Path, float] = {}  # A command with many runs checks a large entry only now and then.


class Cache:
    """The cache is the folder that keeps downloaded releases, runtimes and built files between runs."""

    def __init__(self, root: Path | None = None, progress: Progress = lambda text: None) -> None:
        self.root = root.expanduser().absolute() if root else cache_folder()
        self.progress = progress
        self.mended: list[str] = []  # Each sentence names a damage that was mended.

    @property
    def bytecode(self) -> Path:
        """Return the folder for compiled modules. With it, nothing is written into a checkout."""
        return self.root / "bytecode"

    def entries(self, kind: str) -> list[Path]:
        return sorted(path for path in (self.root / kind).glob("[!.]*") if path.is_dir())

    def ensure(self, kind: str, name: str, build: Build, *, needs: Sequence[str] = ()) -> Path:
        """Return the entry's folder. If it is missing or damaged, `build(folder, scratch)` fills a new one first.

        `needs` names some files that every whole entry of this kind has.
        """
        entry = self.root / kind / name
        if entry.is_dir() and time.monotonic() < _checked_at.get(entry, -_RECHECK_S) + _RECHECK_S:
            return entry
        if not os.path.lexists(entry):
            with self._staging(entry) as staging:
                if not entry.is_dir():
                    self._install(entry, staging, build)
        elif damage := self._damage(entry, needs):
            self._mend(entry, damage, build, needs)
        return entry

    def folder(self, kind: str, name: str) -> Path:
        """Return an entry that its user fills and checks."""
        entry = self.root / kind / name
        if not entry.is_dir():
            with self._staging(entry):
                entry.mkdir(exist_ok=True)
        return entry

    def _damage(self, entry: Path, needs: Sequence[str], *, locked: bool = False) -> str | None:
        if not entry.is_dir():
            return "it is no folder"
        inventory = Inventory.load(_inventory_of(entry))
        if inventory is None:
            damage = evident_damage(entry, needs, self.bytecode_of(entry))
        else:
            damage = inventory.damage_in(entry)
        if damage or locked:
            return damage
        if inventory is None or inventory.has_new_times:
            with suppress(TargetError), self._staging(entry):  # A cache that we may only read is still of use.
                inventory = inventory or Inventory.of(entry, with_checksums=False)
                inventory.save(_inventory_of(entry))
        if inventory and len(inventory.files) > _LARGE_ENTRY_FILES:
            _checked_at[entry] = time.monotonic()
        return None

    def _mend(self, entry: Path, damage: str, build: Build, needs: Sequence[str]) -> None:
        def rebuild(folder: Path, scratch: Path) -> None:
            build(folder, scratch)
            if not any(folder.iterdir()):
                raise TargetError("the package index does not offer it", "Check the network and `pip config list`.")

        try:
            with self._staging(entry) as staging:
                if not self._damage(entry, needs, locked=True):  # Another run has mended it meanwhile.
                    return
                self.progress(f"The cache is damaged, and is being mended. In {entry}, {damage}")
                self._install(entry, staging, rebuild)
        except TargetError as error:
            problem = f"the cache is damaged here: {damage}. It could not be mended: {error.problem}"
            remedy = f"{error.remedy} Then run this again, or put a whole copy of this folder here."
            raise TargetError(problem, remedy, str(entry)) from error
        self.mended.append(f"The cache was damaged, and has been mended. In {entry}, {damage}.")

    def _install(self, entry: Path, staging: Path, build: Build) -> None:
        folder, scratch = staging / "entry", staging / "scratch"
        folder.mkdir()
        scratch.mkdir()
        build(folder, scratch)
        inventory = Inventory.of(folder)
        if os.path.lexists(entry):
            entry.rename(staging / "damaged")
        shutil.rmtree(self.bytecode_of(entry), ignore_errors=True)
        inventory.save(_inventory_of(entry))
        folder.rename(entry)

    def bytecode_of(self, entry: Path) -> Path:
        return self.bytecode / entry.relative_to(entry.anchor)

    def remove(self, entry: Path) -> None:
        with self._staging(entry) as staging:
            if os.path.lexists(entry):
                entry.rename(staging / "entry")
            _inventory_of(entry).unlink(missing_ok=True)
        shutil.rmtree(self.bytecode_of(entry), ignore_errors=True)

    def clear(self) -> None:
        """Remove all that ascendsim has put into the cache. The folder may hold a user's other files, which stay."""
        with_entries = {lock.parent.name for lock in self.root.glob("*/.*.lock") if _is_ours(lock)}
        for kind in sorted({*_KINDS, *_KINDS_OF_RUNS, *with_entries}):
            unfinished = [each.with_name(each.stem[1:]) for each in (self.root / kind).glob(".*.partial")]
            for entry in (*self.entries(kind), *unfinished):
                self.remove(entry)  # This waits for a run that is building it.
            self._remove_folder(kind)
        for name in _PLAIN_FOLDERS:
            self._remove_folder(name)

    def _remove_folder(self, name: str) -> None:
        folder = self.root / name
        shutil.rmtree(folder, ignore_errors=True)
        if folder.is_dir() and any(folder.iterdir()):
            raise TargetError(
                "cannot remove this folder", "Check its permissions, and that no run uses it.", str(folder)
            )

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


def _inventory_of(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.files")


def _is_ours(lock: Path) -> bool:
    """Return whether a lock file is that of an entry. Tests and benchmarks add their own kinds."""
    entry = lock.with_name(lock.stem[1:])
    return _inventory_of(entry).is_file() or (entry.is_dir() and lock.parent.name == "tests")
