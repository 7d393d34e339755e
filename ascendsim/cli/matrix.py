"""This module is the command `ascendsim matrix`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import save_scenarios
from ascendsim.report.matrix import combine
from ascendsim.report.output.grid import print_matrix
from ascendsim.report.output.terminal import plain, print_report


@options.with_common_options(without=("trace", "watch"))
def matrix(
    common: options.Common,
    scenario: Annotated[str | None, typer.Argument(help="By default, every connector and role of the target.")] = None,
    patterns: Annotated[
        list[str] | None, typer.Option("--cell", metavar="PATTERN", help="Only the cells of this name, with * and ?.")
    ] = None,
    recipes: Annotated[Path | None, typer.Option(metavar="FILE", help="Recipes for your own connectors.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier --json. Fail only on what got worse.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 3 if a cell is unsupported.")] = False,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    timeout: Annotated[float, typer.Option(min=0.001, help="Wall-clock seconds for one cell.")] = 900,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write each cell there as a scenario, and run none.")
    ] = None,
    details: options.Details = False,
) -> None:
    """Run every cell of a scenario's matrix, or every connector that the target registers in every role.

    Exits with 1 if a cell fails, and 2 for unusable input. Refused and unsupported cells count as 0, but it
    exits with 3 if no cell is judged.
    """
    from ascendsim.matrix.cells import matches, own_cells, select, short_labels
    from ascendsim.report.comparing.baseline import read_baseline

    if scenario and recipes:
        raise AscendsimError("--recipes is for the built-in matrix", "In a scenario, put them under the key 'recipes'.")
    cells = own_cells(common.load(scenario)) if scenario else []
    labels = short_labels(list(cells[0].values)) if cells else {}
    old, files = (
        baseline and read_baseline(baseline),
        common.files([Path(scenario or ".")]),
    )

    patterns = patterns or []
    if cells:
        names = select([cell.name for cell in cells], patterns)
        cells = [cell for cell in cells if cell.name in names]

    from ascendsim.matrix.running import builtin_cells, run_cells

    with common.session() as (chosen, servers):
        cells = cells or builtin_cells(recipes, common.overrides or (), patterns, chosen, servers)
        if save:
            saved = save_scenarios({cell.name: cell.text(chosen.target, chosen.runner) for cell in cells}, save)
            print(plain("\n".join(map(str, saved))))
            return
        reports = run_cells(cells, chosen, servers, jobs, ray)
    report = combine(
        scenario or "the role matrix",
        reports,
        old.regressions(reports, lambda name: matches(name, patterns)) if old else None,
        strict=strict,
    )
    try:
        if len(reports) == 1 and not old:
            print_report(reports[0], Console(highlight=False), details=details)
        else:
            print_matrix(report, Console(highlight=False), labels, details=details)
    finally:
        files.write(report, strict=strict)
    raise typer.Exit(options.exit_code(report))
