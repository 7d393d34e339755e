"""`ascendsim calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from ascendsim.cli import options
from ascendsim.cli.console import showing_progress
from ascendsim.errors import AscendsimError
from ascendsim.report.files import check_writable, write_atomically
from ascendsim.report.terminal import columns, plain

_FITTED = ("memory_efficiency", "compute_efficiency", "api_ms", "host_scale")


def calibrate(
    scenario: Annotated[str, typer.Argument(help="The server that was measured, as a scenario.")],
    save: Annotated[Path, typer.Option(metavar="DEVICE.yaml", help="Where to write the fitted profile.")],
    measured: Annotated[
        Path | None, typer.Option(metavar="FILE", help="From `vllm bench serve --save-result`.")
    ] = None,
    profile: Annotated[Path | None, typer.Option(metavar="PATH", help="A profiler recording of its decode.")] = None,
    target: options.Target = None,
    vllm: options.Vllm = None,
    runner: options.Runner = None,
    seed: options.Seed = None,
    overrides: options.Overrides = None,
) -> None:
    """Fit a device profile to a real run, and print what is left over."""
    from ascendsim.replay import Options
    from ascendsim.scenario.devices import find_device, profile_text
    from ascendsim.scenario.loading import load
    from ascendsim.sim.servers import ServerPool
    from ascendsim.timing import calibration
    from ascendsim.timing.idle import account
    from ascendsim.timing.profiles import read_profile

    if not (measured or profile):
        raise AscendsimError("there is nothing to fit to", "Give --measured, --profile or both.")
    loaded = load(scenario, overrides=overrides or ())
    check_writable(save)
    if save.resolve() in [path.resolve() for path in (Path(scenario), measured, profile) if path]:
        raise AscendsimError("--save would replace one of the inputs", "Name another file.", str(save))
    result = calibration.read_benchmark(measured) if measured else None
    benchmarked = result and calibration.workload_of(loaded, result)
    step = account(str(profile), read_profile(profile)).per_step if profile else None
    if profile and not step:
        raise AscendsimError(
            "no decode steps can be told in it", "Record five or more, sampled greedily.", str(profile)
        )

    device = start = find_device(loaded)
    fits = []
    with showing_progress() as progress, ServerPool() as servers:
        if step:
            chosen = Options(target, vllm, "sim", runner and runner.value, seed, progress)
            fits.append(calibration.fit_host(loaded, step["bubble_ms"], device, chosen, servers))
            device = fits[-1].profile
        if result and benchmarked:
            chosen = Options(target, vllm, "sim", runner.value if runner else "light", seed, progress)
            fits.append(calibration.fit_benchmark(benchmarked, result, device, chosen, servers))
            device = fits[-1].profile
    write_atomically(save, profile_text(device))

    rows = [
        (
            key,
            f"{goal:.2f}",
            f"{fit.before[key]:.2f}",
            f"{fit.after[key]:.2f}",
            f"{fit.after[key] / goal - 1:+.1%}" if goal else "",
        )
        for fit in fits
        for key, goal in fit.measured.items()
    ]
    figures = [(key, f"{getattr(start, key):.3g}", f"{getattr(device, key):.3g}") for key in _FITTED]
    print("\n".join(columns([("Metric", "Measured", "Estimated", "Calibrated", "Left over"), *rows])), end="\n\n")
    print("\n".join(columns([("Figure", "Before", "After"), *figures])), end="\n\n")
    print(plain(f"Saved {save}. Use it as a scenario's `device`."))
    if "profile" not in device.fitted_to:
        print("A benchmark cannot tell host time from device time, so bubbles stay estimates until --profile is given.")
