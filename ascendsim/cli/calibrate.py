"""This module is the command `ascendsim calibrate`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import json_text, write_each
from ascendsim.report.calibration import CalibrationReport, FittedFigure, FittedMetric
from ascendsim.report.output.calibration import print_calibration

_FITTED = ("memory_efficiency", "compute_efficiency", "api_ms", "host_scale")


@options.with_common_options(
    without=("watch", "backend", "host_network", "logs", "timeout", "junit", "html", "trace", "verbose")
)
def calibrate(
    common: options.Common,
    scenario: Annotated[str, typer.Argument(help="The server that was measured, as a scenario.")],
    save: Annotated[Path, typer.Option(metavar="DEVICE.yaml", help="Where to write the fitted profile.")],
    measured: Annotated[
        Path | None, typer.Option(metavar="FILE", help="From `vllm bench serve --save-result`.")
    ] = None,
    profile: Annotated[Path | None, typer.Option(metavar="PATH", help="A profiler recording of its decode.")] = None,
) -> None:
    """Fit a device profile to a real run, and print the error that remains."""
    from ascendsim.scenario.devices import find_device, profile_text
    from ascendsim.timing import calibration
    from ascendsim.timing.idle import account
    from ascendsim.timing.profiles import read_profile

    if not (measured or profile):
        raise AscendsimError("there is nothing to fit to", "Give --measured, --profile or both.")
    loaded = common.load(scenario)
    common.files([path for path in (Path(scenario), measured, profile) if path], others=[save])
    result = calibration.read_benchmark(measured) if measured else None
    benchmarked = result and calibration.workload_of(loaded, result)
    step = account(str(profile), read_profile(profile)).per_step if profile else None
    if profile and not step:
        raise AscendsimError(
            "no decode steps can be found in it", "Record five or more, sampled greedily.", str(profile)
        )

    device = start = find_device(loaded)
    fits = []
    with common.session() as (chosen, servers):
        if step:
            fits.append(calibration.fit_host(loaded, step["bubble_ms"], device, chosen, servers))
            device = fits[-1].profile
        if result and benchmarked:
            chosen = replace(chosen, runner=chosen.runner or "light")
            fits.append(calibration.fit_benchmark(benchmarked, result, device, chosen, servers))
            device = fits[-1].profile
    report = CalibrationReport(
        scenario=scenario,
        saved=str(save),
        fitted_to=list(device.fitted_to),
        metrics={
            key: FittedMetric(goal, fit.before[key], fit.after[key])
            for fit in fits
            for key, goal in fit.measured.items()
        },
        figures={key: FittedFigure(getattr(start, key), getattr(device, key)) for key in _FITTED},
    )
    try:
        print_calibration(report, Console(highlight=False))
    finally:
        write_each((save, lambda: profile_text(device)), (common.json, lambda: json_text(asdict(report))))
