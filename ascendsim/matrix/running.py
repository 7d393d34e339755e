"""This module runs cells side by side, on shared fork servers."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ascendsim.errors import AscendsimError, ScenarioError
from ascendsim.findings import Gap
from ascendsim.launch.pace import Pace
from ascendsim.matrix.cells import Cell, select
from ascendsim.matrix.registry import Registered, Sources
from ascendsim.matrix.roles import role_cells
from ascendsim.parallel.executor import JobContext
from ascendsim.parallel.factory import make_executor
from ascendsim.replay.options import Options, command_options, with_options
from ascendsim.replay.preparing import blank_report, find_target
from ascendsim.replay.running import replay
from ascendsim.report.matrix import CellReport
from ascendsim.report.report import Report
from ascendsim.scenario.document import Document, Source
from ascendsim.scenario.loading import from_document, load_recipes
from ascendsim.scenario.scale import running_workers
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.backend import registered_connectors
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.target import INSTALLED


def builtin_cells(
    recipes: Path | None, overrides: Sequence[str], patterns: Sequence[str], options: Options, servers: ServerPool
) -> list[Cell]:
    own = load_recipes(recipes) if recipes else {}
    plain = with_options(Scenario.model_validate({"instances": {"any": {}}}), options)
    # The simulator lists the connectors, whichever backend runs them.
    listing = replace(options, backend="sim", target=INSTALLED if options.backend == "npu" else options.target)
    target = find_target(plain, listing)
    registered = [Registered(*entry) for entry in registered_connectors(target, servers)]
    names = {each.name for each in registered}
    for name, recipe in own.items():
        if name not in names and not any(key.endswith("_connector_module_path") for key in recipe.config):
            remedy = "Check its name, or give `config: {kv_connector_module_path: MODULE}`."
            raise ScenarioError(f"{target.name} registers no connector {name}", remedy, str(recipes))
    shared = [*(["--recipes", str(recipes)] if recipes else []), *(word for o in overrides for word in ("--set", o))]
    cells = []
    every = {name: (values, data) for name, values, data in role_cells(registered, own, Sources(target, registered))}
    for name in select(every, patterns):
        values, data = every[name]
        source = Source(
            Document(f"{recipes or 'cell'}: {name}", data), recipes.absolute().parent if recipes else Path.cwd()
        )
        cells.append(Cell(name, values, from_document(source, overrides), ("matrix", "--cell", name, *shared)))
    return cells


def run_cells(
    cells: Sequence[Cell], options: Options, servers: ServerPool, jobs: int | None, ray: str | None = None
) -> list[CellReport]:
    for cell in cells:  # bad input ends the command before anything has run, and each target is fetched once
        scenario = with_options(cell.scenario, options)
        if not blank_report(scenario, options).unsupported:
            find_target(scenario, options)
    if options.backend != "sim" and ray:
        raise AscendsimError("--ray spreads only simulations", "Leave --backend or --ray out.")
    jobs = jobs if options.backend == "sim" else 1  # real servers take every device, port and core
    scenarios, reports = [with_options(cell.scenario, options) for cell in cells], {}
    pace = Pace()
    with make_executor(scenarios, jobs, ray, servers, options.progress) as executor:
        for report in executor.map(partial(run_cell, replace(options, progress=Options.progress)), cells):
            reports[report.name] = report
            left = pace.time_left(len(reports) / len(cells))
            options.progress(f"Running cells: {len(reports)} of {len(cells)} done{left}, the last {report.name}")
    return [reports[cell.name] for cell in cells]


def run_cell(options: Options, job_context: JobContext, cell: Cell) -> CellReport:
    scenario = with_options(cell.scenario, options)
    report: Report
    try:
        report = replay(scenario, replace(options, progress=job_context.progress, jobs=1), job_context.servers)
    except AscendsimError:
        raise
    except Exception as error:  # a fault of ours costs one cell
        report = replace(blank_report(scenario, options), unsupported=[Gap.of_crash(error)])
    if cell.arguments:
        words = ["ascendsim", *cell.arguments, *command_options(scenario, report.target, options)]
        report = replace(report, scenario=cell.name, replay=shlex.join(words))
    return CellReport(**vars(report), name=cell.name, values=cell.values, devices=running_workers(scenario))
