"""This module writes a report so that the file is either the old one or the whole new one."""

import itertools
import json
import os
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ascendsim.errors import AscendsimError
from ascendsim.events import Event
from ascendsim.report.junit import junit_xml
from ascendsim.report.page.pages import report_page
from ascendsim.report.perfetto import Trace
from ascendsim.report.recording import Recording
from ascendsim.report.report import Report


@dataclass(frozen=True)
class ReportFiles:
    """This class holds the files that a command was asked for, and what a run must record for them."""

    json: Path | None
    junit: Path | None
    trace: Path | None = None
    html: Path | None = None
    others: Sequence[Path | None] = ()  # that the command writes itself
    inputs: Sequence[Path] = ()
    traced: Trace = field(default_factory=Trace)
    recordings: list[Recording] = field(default_factory=list)

    def __post_init__(self) -> None:
        paths = [path for path in (self.json, self.junit, self.trace, self.html, *self.others) if path]
        for index, path in enumerate(paths):
            check_writable(path)
            if path.resolve() in [other.resolve() for other in paths[:index]]:
                raise AscendsimError("two options name this file", "Give each its own.", str(path))
            if path.resolve() in [each.resolve() for each in self.inputs]:
                raise AscendsimError("this would replace one of the inputs", "Name another file.", str(path))

    def observers(self) -> tuple[Callable[[Event], None], ...]:
        """Return the observers for one more run."""
        observers: list[Callable[[Event], None]] = []
        if self.trace:
            observers.append(self.traced.on)
        if self.html:
            self.recordings.append(Recording())
            observers.append(self.recordings[-1].on)
        return tuple(observers)

    def anew(self) -> "ReportFiles":
        """Forget the runs so far, and return these files."""
        self.recordings.clear()
        vars(self.traced).update(vars(Trace()))
        return self

    def write(self, report: Report, *, strict: bool = False) -> None:
        write_each(
            (self.json, lambda: json_text(report.to_dict())),
            (self.junit, lambda: junit_xml(report, strict=strict)),
            (self.trace, lambda: self.traced.text(report.timing)),
            (self.html, lambda: report_page(report, self.recordings)),
        )


def write_each(*outputs: tuple[Path | None, Callable[[], str]]) -> None:
    """Write each file that was asked for. One that fails does not keep the others from being written."""
    errors: list[Exception] = []
    for path, text in outputs:
        try:
            if path:
                write_atomically(path, text())
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]


def save_scenarios(texts: Mapping[str, str], folder: Path) -> list[Path]:
    """Save scenarios in a folder. Never replace a file, because the user may have edited it."""
    files: dict[Path, str] = {}
    for name, text in texts.items():
        stem = re.sub(r"[^\w.=,-]+", "-", name)[:150]
        if folder / f"{stem}.yaml" in files:
            stem += f"-{len(files)}"
        files[folder / f"{stem}.yaml"] = text
    make_folder(folder)
    for file, text in files.items():
        if _differs(file, text):
            raise AscendsimError("this file exists, and differs", "Remove it, or name another folder.", str(file))
    for file, text in files.items():
        write_atomically(file, text)
    return list(files)


def write_beside(path: Path, text: str) -> Path:
    """Write a file. If the path already holds other text, write under a numbered name."""
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in itertools.count(1))
    write_atomically(free := next(name for name in names if not _differs(name, text)), text)
    return free


def _differs(file: Path, text: str) -> bool:
    try:
        return file.read_bytes() != text.encode()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise AscendsimError(f"cannot write there: {error.strerror}", "Name another folder.", str(folder)) from None
    check_writable(folder / uuid.uuid4().hex)


def check_writable(path: Path) -> None:
    """Refuse a path that cannot be written. Call this before a run, so that a typo does not lose its result."""
    if os.path.isdir(path):
        raise AscendsimError("this is a folder", "Name a file in it.", str(path))
    folder = path.absolute().parent
    if not os.path.exists(path) and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise AscendsimError(f"cannot write into {folder}", "Create that folder, or name another.", str(path))


def json_text(data: Mapping[str, Any]) -> str:
    return json.dumps(data, indent=2) + "\n"


def write_json(data: Mapping[str, Any], path: Path) -> None:
    write_atomically(path, json_text(data))


def write_atomically(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            path.write_text(text, encoding="utf-8")
            return
        final = path.resolve()
        partial = final.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise AscendsimError(f"cannot write it: {error.strerror}", "Name another file.", str(path)) from None
