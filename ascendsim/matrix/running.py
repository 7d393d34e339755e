"""Runs cells side by side, on shared fork servers."""

import shlex
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from ascendsim.errors import AscendsimError, ScenarioError
from ascendsim.matrix.cells import Cell, select
from ascendsim.matrix.registry import Registered, Sources
from ascendsim.matrix.roles import role_cells
from ascendsim.replay import Options, blank_report, command_options, find_target, replay, with_options
from ascendsim.report.matrix import CellReport
from ascendsim.report.report import Gap, Report
from ascendsim.scenario.document import Document, Source
from ascendsim.scenario.loading import from_document, load_recipes
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.backend import registered_connectors
from ascendsim.sim.capacity import jobs_that_fit
from ascendsim.sim.servers import ServerPool
from ascendsim.targets.target import INSTALLED


def builtin_cells(
    recipes: Path | None, overrides: Sequence[str], patterns: Sequence[str], options: Options, servers: ServerPool
) -> list[Cell]:
    own = load_recipes(recipes) if recipes else {}
    plain = with_options(Scenario.model_validate({"instances": {"any": {}}}), options)
    # The simulator lists the connectors, whichever backend runs them.
    listing = replace(options, backend="sim", target=INSTALLED if options.backend == "npu" else options.target)
    target = find_target(plain, listing)
    registered = [Registered(*entry) for entry in registered_connectors(target, servers, options.progress)]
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


def run_cells(cells: Sequence[Cell], options: Options, servers: ServerPool, jobs: int | None) -> list[CellReport]:
    for cell in cells:  # bad input ends the command before anything has run, and each target is fetched once
        scenario = with_options(cell.scenario, options)
        if not blank_report(scenario, options).unsupported:
            find_target(scenario, options)
    stopping = threading.Event()

    def progress(text: str) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        if text.startswith("Importing"):
            options.progress(text)

    if options.backend != "sim":  # real servers take every device, port and core
        jobs = 1
    pool = ThreadPoolExecutor(jobs_that_fit([with_options(cell.scenario, options) for cell in cells], jobs))
    try:
        futures = [pool.submit(run_cell, cell, replace(options, progress=progress), servers) for cell in cells]
        for done, future in enumerate(as_completed(futures), 1):
            options.progress(f"Running cells: {done} of {len(cells)} done, the last {future.result().name}")
        return [future.result() for future in futures]
    except BaseException:
        stopping.set()
        servers.end()  # which ends the cells that are running
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def run_cell(cell: Cell, options: Options, servers: ServerPool) -> CellReport:
    scenario = with_options(cell.scenario, options)
    report: Report
    try:
        report = replay(scenario, options, servers)
    except AscendsimError:
        raise
    except Exception as error:  # a fault of ours costs one cell
        gap = Gap(f"this cell: ascendsim itself failed with {type(error).__name__}: {error}")
        report = replace(blank_report(scenario, options), unsupported=[gap])
    if cell.arguments:
        words = ["ascendsim", *cell.arguments, *command_options(scenario, report.target, options)]
        report = replace(report, scenario=cell.name, replay=shlex.join(words))
    return CellReport(**vars(report), name=cell.name, values=cell.values)
