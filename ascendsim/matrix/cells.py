"""A cell is one scenario of a matrix. This module also makes the cells of a scenario's own `matrix`."""

import itertools
import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from ascendsim.errors import AscendsimError, ScenarioError, suggest
from ascendsim.scenario.loading import overridden
from ascendsim.scenario.saving import scenario_text
from ascendsim.scenario.schema import Scenario, source_of

MAX_CELLS = 1000


@dataclass(frozen=True)
class Cell:
    """A cell is one scenario of a matrix, with its name and the values that set it apart from the others."""

    name: str
    values: dict[str, Any]
    scenario: Scenario
    arguments: tuple[str, ...] = ()  # those of `ascendsim` that replay it, if its scenario has no file

    def text(self, target: str | None, runner: str | None) -> str:
        """Return the cell as the text of a scenario file."""
        return scenario_text(self.scenario, description=self.name, target=target, runner=runner)


def spelt(value: Any) -> str:
    """Return a value as a cell's name shows it."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def own_cells(scenario: Scenario) -> list[Cell]:
    """Return the cells of a scenario. A scenario without a matrix is one cell."""
    source, matrix = source_of(scenario), scenario.matrix
    if (count := math.prod(map(len, matrix.values()))) > MAX_CELLS:
        raise source.error(("matrix",), f"it has {count} cells, and the limit is {MAX_CELLS}", "Split it.")
    for key, values in matrix.items():
        if len({json.dumps(value) for value in values}) < len(values):
            raise source.error(("matrix", key), "a value is listed twice", "Keep one of them.")
        if key.partition(".")[0] == "matrix":
            raise source.error(("matrix", key), "a matrix cannot vary itself", "Remove this key.")
    labels = short_labels(list(matrix))
    cells: dict[str, Cell] = {}
    for combination in itertools.product(*matrix.values()):
        chosen = dict(zip(matrix, combination, strict=True))
        settings = {f"{key}={json.dumps(value, ensure_ascii=False)}": key for key, value in chosen.items()}
        try:
            made = overridden(scenario, list(settings))
        except ScenarioError as error:
            culprit = settings.get(error.where.removeprefix("--set "))
            raise source.error(("matrix", culprit), error.problem, error.remedy) if culprit else error from None
        name = ",".join(f"{labels[key]}={spelt(value)}" for key, value in chosen.items()) or "scenario"
        if name in cells:  # The values 1 and "1" are spelt alike.
            name += f"#{len(cells)}"
        cells[name] = Cell(name, chosen, made.model_copy(update={"matrix": {}}))
    return list(cells.values())


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Return whether a cell is selected.

    A connector's name selects all its cells, and no pattern selects every cell.
    """
    return not patterns or any(
        name == each or name.startswith(f"{each}/") or fnmatchcase(name, each) for each in patterns
    )


def select(names: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Return the names that the patterns select. A pattern that selects none is an error."""
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            known = {name if "/" in pattern else name.partition("/")[0] for name in names}
            raise AscendsimError("no cell has such a name", suggest(pattern, known), f"--cell {pattern}")
    return [name for name in names if matches(name, patterns)]


def short_labels(keys: list[str]) -> dict[str, str]:
    """Label each dotted key with its last part. Add the instance's name if the labels would not be unique."""
    paths = [key.split(".") for key in keys]
    last_parts = [path[-1] for path in paths]
    with_instances = [f"{path[1]}.{path[-1]}" if len(path) > 2 else path[-1] for path in paths]
    for labels in (last_parts, with_instances):
        if len(set(labels)) == len(keys):
            return dict(zip(keys, labels, strict=True))
    return {key: key for key in keys}
