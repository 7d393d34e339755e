"""This module runs one cell on one target, and keeps the outcome for a later gate that has this target as its base."""

import base64
import hashlib
import json
import os
import zlib
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ascendsim.checks.steady import SteadySteps
from ascendsim.events import StepTimed
from ascendsim.files.package import PACKAGE
from ascendsim.files.saving import write_atomically
from ascendsim.gate.additions import Program
from ascendsim.gate.change import digest_of, files_of, surroundings_of
from ascendsim.matrix.cells import Cell
from ascendsim.matrix.running import run_cell
from ascendsim.parallel.executor import JobContext
from ascendsim.programs.script import run_script
from ascendsim.programs.terminal import Silence
from ascendsim.replay.options import Options
from ascendsim.report.comparing.baseline import OldCell
from ascendsim.report.matrix import CellReport
from ascendsim.search import records
from ascendsim.search.branches import Reach
from ascendsim.search.scenarios import CELL_TIMEOUT_S
from ascendsim.targets.cache import Cache
from ascendsim.targets.target import Target

_KIND, _KEPT = "gate", 64


class Outcome(BaseModel):
    """An outcome is what the gate keeps of one cell's run. `packed` has the record of each file's lines."""

    cell: OldCell
    completed: int  # So many requests have ended well.
    counts: dict[str, dict[str, int]]  # These are of each instance's steady decode step.
    waits: dict[str, list[str]]  # Each is a kind of wait of that step, and its line.
    packed: dict[str, str]

    @property
    def has_served(self) -> bool:
        return self.completed > 0

    def reach(self, files: Container[str]) -> Reach:
        """Return the records of these files. The others are left empty, because nobody looks at them."""
        return {
            name: zlib.decompress(base64.b64decode(text)) if name in files else b""
            for name, text in self.packed.items()
        }


def run(cell: Cell, options: Options, job_context: JobContext) -> tuple[CellReport, Outcome]:
    """Run one cell, and record the lines that it reaches and what its steady steps do."""
    steady, scenario = SteadySteps(), cell.scenario
    watch = replace(options.watch, sites=not scenario.faults, only_syncs=scenario.budget is None)
    timeout_s = options.timeout_s or (None if cell.arguments else CELL_TIMEOUT_S)
    options = replace(options, watch=watch, observers=(steady.on,), timeout_s=timeout_s)
    with records.recording(options, job_context.servers.scratch) as (watching, reach):
        if isinstance(cell, Program):
            own = run_script([cell.name], scenario, replace(watching, jobs=1), job_context.servers, Silence())
            report = CellReport(**vars(own), name=cell.name, values={})
        else:
            report = run_cell(watching, job_context, replace(cell, arguments=()))
    packed = {name: base64.b64encode(zlib.compress(record)).decode() for name, record in reach.items()}
    steps = {} if cell.scenario.faults else {name: each.first for name, each in steady.usual().items()}
    outcome = Outcome(
        cell=OldCell.model_validate(report.to_dict()),
        completed=int(report.metrics.get("completed", 0)),
        counts={name: dict(step.counts) for name, step in steps.items()},
        waits={name: list(_waits(step)) for name, step in steps.items()},
        packed=packed,
    )
    return report, outcome


def _waits(step: StepTimed) -> Iterator[str]:
    for site, count in step.sites:
        yield from [f"{site.kind} {site.where}"] * count


class Outcomes:
    """These are the kept outcomes of a target. A run depends only on the target, the cell and ascendsim itself."""

    def __init__(self, target: Target, cache: Cache) -> None:
        facts = files_of(target), surroundings_of(target), digest_of(PACKAGE)
        self._folder = cache.folder(_KIND, hashlib.sha256(repr(facts).encode()).hexdigest()[:24])
        os.utime(self._folder)
        for old in sorted(cache.entries(_KIND), key=os.path.getmtime)[:-_KEPT]:
            cache.remove(old)

    def get(self, name: str) -> Outcome | None:
        try:
            return Outcome.model_validate_json(self._file(name).read_bytes())
        except (OSError, ValidationError):
            return None

    def keep(self, outcome: Outcome) -> None:
        if outcome.cell.verdict != "unsupported":  # It may only have run out of time or memory.
            write_atomically(self._file(outcome.cell.name), json.dumps(outcome.model_dump()))

    def _file(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(name.encode()).hexdigest()[:24]}.json"
