"""Each instance has a log file, which stays however the run ends."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.targets.cache import Cache

_RUNS_KEPT, _KEPT_S = 50, 86_400
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Logs:
    """This class owns the folder that holds the log files of one run."""

    def __init__(self, parent: Path | None) -> None:
        """Make a new folder in `parent`, or else in the cache.

        The cache keeps only the newest logs and those of the last day.
        """
        base = parent or Cache().root / "logs"
        try:
            base.mkdir(parents=True, exist_ok=True)
            self.folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=base)).absolute()
        except OSError as error:
            raise AscendsimError(
                f"cannot keep logs there: {error.strerror}", "Name a folder with --logs.", str(base)
            ) from None
        if not parent:
            for old in sorted(base.iterdir())[:-_RUNS_KEPT]:
                if old.name < time.strftime("%Y%m%d-%H%M%S", time.localtime(time.time() - _KEPT_S)):
                    shutil.rmtree(old, ignore_errors=True)
        self._files: dict[str, Path] = {}
        self._shown: dict[str, int] = {}

    def file(self, name: str) -> Path:
        if name not in self._files:
            stem = re.sub(r"[^\w-]+", "-", name)[:60].strip("-") or "instance"
            if self.folder / f"{stem}.log" in self._files.values():
                stem += f"-{len(self._files)}"
            self._files[name] = self.folder / f"{stem}.log"
        return self._files[name]

    def last_words(self, name: str) -> str:
        """Return the last four lines of the instance's log, without colours."""
        tail = self.file(name).read_bytes()[-2000:].decode(errors="replace")
        lines = _COLOUR.sub("", tail).strip().splitlines()
        return "\n".join(lines[-4:])

    def follow(self, show: Callable[[str], None]) -> None:
        """Show the whole lines that have been added."""
        for name, file in self._files.items():
            if file.exists():
                with file.open("rb") as stream:
                    stream.seek(self._shown.get(name, 0))
                    whole, newline, _ = stream.read().rpartition(b"\n")
                self._shown[name] = self._shown.get(name, 0) + len(whole + newline)
                for line in _COLOUR.sub("", whole.decode(errors="replace")).splitlines():
                    show(f"[{name}] {line}")
