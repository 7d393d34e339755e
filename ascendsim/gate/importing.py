"""This module compiles and imports each changed file, because no cell may ever import it."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ascendsim.findings import Gap
from ascendsim.launch.setup import Setup
from ascendsim.protocol.messages import ImportFailure
from ascendsim.replay.options import Options
from ascendsim.replay.preparing import find_inputs, prepare
from ascendsim.report.matrix import Regression
from ascendsim.scenario.loading import load
from ascendsim.sim.backend import try_import
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.target import Target


def import_faults(
    files: Sequence[str], target: Target, base: Target, options: Options, servers: ServerPool
) -> Iterator[Regression | Gap]:
    """Yield what has got worse, and a gap for each file that cannot be imported here."""

    @functools.cache
    def setup_for(name: str, device: str) -> Setup:
        scenario = load("single", overrides=[f"device={device}"])
        return prepare(scenario, replace(options, target=name), find_inputs(scenario, options))

    def failure(file: str, owner: Target) -> ImportFailure | None:
        device = "310p3" if "_310p" in file else "a3"
        return try_import(_module_of(file), setup_for(owner.name, device), servers)

    for file in files:
        options.progress(f"Importing {file}")
        if error := _syntax_error(file, target):
            yield Regression(file, error)
        elif own := failure(file, target):
            before = failure(file, base) if (base.ascend.root / file).is_file() else None
            if not own.is_gap and (before is None or before.what != own.what):
                yield Regression(file, f"importing it fails, at {own.where or file}: {own.what}")
            else:
                reason = f"it needs {own.what}" if own.is_gap else f"it fails on the base too, with {own.what}"
                yield Gap(f"an import of {file}, because {reason}", where=own.where)


def _syntax_error(file: str, target: Target) -> str | None:
    try:
        compile((target.ascend.root / file).read_bytes(), file, "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"it does not compile, at {file}:{error.lineno or 1}: {error.msg}"
    except ValueError as error:
        return f"it does not compile: {error}"
    return None


def _module_of(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
