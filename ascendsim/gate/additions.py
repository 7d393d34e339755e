"""This module reads what `gate --with` adds: scenarios, launch scripts, programs and tests."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.matrix.cells import Cell, own_cells
from ascendsim.preflight.planning.building import build
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.reading.sources import read_into
from ascendsim.preflight.secrecy.needs import show_names, with_only_needs
from ascendsim.preflight.secrecy.redactor import Redactor
from ascendsim.programs.preparing import settings_of
from ascendsim.scenario.loading import load
from ascendsim.targets.target import Target

_IN_A_FOLDER = (".yaml", ".yml", ".sh")


@dataclass(frozen=True)
class Program(Cell):
    """This cell is a user's program. Its scenario has only settings."""


@dataclass
class Additions:
    """Each cell's `arguments` are those that add it to a gate."""

    cells: list[Cell] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    redactors: dict[str, Redactor] = field(default_factory=dict)  # A launch script's cell has one.


def read_additions(paths: Sequence[str], targets: list[Target]) -> Additions:
    found = Additions()
    for path in _expanded(paths):
        file, given = Path(path.partition("::")[0]), ("--with", path)
        if file.is_dir() or re.fullmatch(r"test_.*\.py|.*_test\.py", file.name) or "::" in path:
            found.tests.append(os.path.abspath(path))
        elif file.suffix == ".py":
            found.cells.append(Program(path, {}, settings_of((), scale="cut"), given))
        elif _is_a_scenario(file):
            cells = own_cells(load(path))
            names = [f"{path} {each.name}" for each in cells] if cells[1:] else [path]
            found.cells += (replace(each, name=name, arguments=given) for each, name in zip(cells, names, strict=True))
        else:
            redactor = found.redactors[path] = Redactor(reading := Reading({}))
            with redactor.guarding():
                show_names(launches := read_into(reading, [file]), redactor)
                plan = with_only_needs(build(launches, None, (), target=targets[0].name), targets, redactor)
            found.cells.append(Cell(path, {}, plan.scenario, given))
    return found


def _expanded(paths: Sequence[str]) -> Iterator[str]:
    """Yield each path. A folder stands for its tests, or else for its scenarios and launch scripts."""
    for path in dict.fromkeys(paths):
        folder = Path(path)
        if not os.path.exists(path.partition("::")[0]):
            raise AscendsimError("there is no such file or folder", "Check the path.", f"--with {path}")
        if not folder.is_dir() or any(folder.rglob("test_*.py")):
            yield path
        elif files := sorted(str(each) for each in folder.rglob("*") if each.suffix in _IN_A_FOLDER):
            yield from files
        else:
            raise AscendsimError("it has no test, scenario or launch script", "Name a file.", f"--with {path}")


def _is_a_scenario(file: Path) -> bool:
    return file.suffix in (".yaml", ".yml", ".json") and bool(re.search(rb"""instances["']?\s*:""", file.read_bytes()))
