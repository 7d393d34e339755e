"""This module saves the files that the user has asked for. If that fails, the error says what to do."""

import itertools
import json
import os
import re
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ascendsim.errors import AscendsimError
from ascendsim.files.atomic import replace_file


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
        else:
            replace_file(path.resolve(), text.encode())
    except OSError as error:
        raise AscendsimError(f"cannot write it: {error.strerror}", "Name another file.", str(path)) from None
