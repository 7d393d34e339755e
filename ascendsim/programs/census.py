"""This module takes the census of a target's native names. `guest/program/census.py` does the counting."""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.programs.preparing import settings_of
from ascendsim.programs.script import run_script
from ascendsim.protocol.unmodelled import reason_for
from ascendsim.replay.options import Options
from ascendsim.sim.processes.servers import ServerPool


@dataclass(frozen=True)
class Census:
    """A census has the number of native names, and a line of the target for each that has no stand-in."""

    target: str
    names: int
    lacking: dict[str, str]

    @property
    def new(self) -> dict[str, str]:
        return {name: where for name, where in self.lacking.items() if not reason_for(name)}


def take_census(options: Options, servers: ServerPool) -> Census:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "census.json")
        words = "-m", "ascendsim.guest.program.census", os.fspath(file)
        report = run_script(words, settings_of([], scale="cut"), options, servers)
        if report.verdict != "pass":
            causes = [*(each.message for each in report.findings), *(each.statement for each in report.unsupported)]
            raise AscendsimError(f"the census has failed: {causes[0]}", "Try `ascendsim run single`.", report.target)
        return Census(report.target, **json.loads(file.read_text()))
