"""Writes a report so that the file is either the old one or the whole new one."""

import json
import os
import uuid
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.report.report import Report


def check_writable(path: Path) -> None:
    """Called before a run, so that its result is not lost to a typo."""
    if os.path.isdir(path):
        raise AscendsimError("this is a folder", "Name a file in it.", str(path))
    folder = path.absolute().parent
    if not os.path.exists(path) and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise AscendsimError(f"cannot write into {folder}", "Create that folder, or name another.", str(path))


def write_json(report: Report, path: Path) -> None:
    write_atomically(path, json.dumps(report.to_dict(), indent=2) + "\n")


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
