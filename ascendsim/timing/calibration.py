"""This module fits a few of a device profile's figures to a real run."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ascendsim.errors import AscendsimError
from ascendsim.files.text_files import text_lines
from ascendsim.interfaces import DeviceProfile
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.output.junit import summary
from ascendsim.scenario.scale import at_full_scale
from ascendsim.scenario.schema import Scenario, Workload, source_of
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.timing.bubble import measure, per_step

_REMEDY = "Name a file that `vllm bench serve --save-result` wrote."
_WEIGHTS = {
    "median_itl_ms": 1.0,  # a decode step
    "mean_tpot_ms": 1.0,  # and the prefills between them
    "p99_itl_ms": 0.3,  # a prefill step
    "mean_ttft_ms": 0.5,
    "median_ttft_ms": 0.5,
    "output_throughput": 1.0,
}
# Each figure's step for a finite difference, and its range. The first two are fitted as their inverses.
_FIGURES = {"memory_efficiency": (0.2, 1, 50), "compute_efficiency": (0.3, 1, 50), "api_ms": (20, 0, 2000)}
_PULL = 0.002  # toward the starting values, so that what the benchmark cannot tell stays as it was
_ROUNDS = 3
_CLOSE = 0.002


@dataclass(frozen=True)
class Fit:
    """A fit is a calibrated device profile, with the metrics before it, after it, and as they were measured."""

    profile: DeviceProfile
    before: dict[str, float]
    after: dict[str, float]
    measured: dict[str, float]


def read_benchmark(path: Path) -> dict[str, Any]:
    """Read a result of `vllm bench serve`, and check that it has the figures that a fit needs."""
    text = "".join(text_lines(path)).strip()
    try:
        result, end = json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        raise AscendsimError(f"this is not valid JSON: {error.msg}", _REMEDY, f"{path}:{error.lineno}") from None
    except RecursionError:
        raise AscendsimError("this is nested too deeply", _REMEDY, str(path)) from None
    if text[end:].strip("\x1a \n"):
        raise AscendsimError("it holds several results", "Keep one of them.", str(path))
    for key in ("completed", "total_input_tokens", "total_output_tokens", "mean_ttft_ms", "mean_tpot_ms"):
        if not isinstance(result, dict) or not _is_figure(result.get(key)):
            raise AscendsimError(f"{key} is missing, or no positive number", _REMEDY, str(path))
    _check_is_plain(result, path)
    return dict(result)


def _check_is_plain(result: Mapping[str, Any], path: Path) -> None:
    """Refuse a benchmark whose requests a scenario cannot repeat. Its latencies would bend the fitted figures."""
    if _is_figure(result.get("failed")):
        problem = f"{result['failed']} of its requests failed, and they have loaded the server too"
        raise AscendsimError(problem, "Run the benchmark again, until none fails.", str(path))
    if result.get("ramp_up_strategy"):
        raise AscendsimError("its request rate was ramped up", "Run it again without --ramp-up-strategy.", str(path))
    # Without a rate, all requests are sent at once, whatever the burstiness.
    if _is_figure(result.get("request_rate")) and result.get("burstiness") not in (None, 1):
        problem = f"its burstiness is {result['burstiness']}, and only Poisson arrivals can be repeated"
        raise AscendsimError(problem, "Run it again without --burstiness.", str(path))


def _is_figure(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def workload_of(scenario: Scenario, result: Mapping[str, Any]) -> Scenario:
    """Return the scenario with the benchmark's workload.

    If the scenario has a workload, the two must be about the same.
    """
    count, workload = round(result["completed"]), scenario.workload
    means = {f"{side}_tokens": max(1, round(result[f"total_{side}_tokens"] / count)) for side in ("input", "output")}
    if not workload.model_fields_set:
        limits = {"rate": result.get("request_rate"), "concurrency": result.get("max_concurrency")}
        try:
            workload = Workload.model_validate(
                {"requests": count, **means} | {k: v for k, v in limits.items() if _is_figure(v)}
            )
        except ValueError:
            raise AscendsimError(
                "the benchmark's workload is beyond a scenario's limits", "Give the scenario one."
            ) from None
    elif not workload.trace:
        ours = {key: sum(getattr(workload, key)) / 2 for key in means} | {"rate": workload.rate or math.inf}
        rate = result.get("request_rate")
        for key, theirs in (means | {"rate": rate if _is_figure(rate) else math.inf}).items():
            if not math.isclose(ours[key], theirs, rel_tol=0.1):  # type: ignore[arg-type]
                problem = f"its {key} is {ours[key]:g}, and the benchmark's was {theirs:g}"
                raise source_of(scenario).error(("workload", key), problem, "Match it, or leave `workload` out.")
    return scenario.model_copy(
        update={"workload": workload.model_copy(update={"verify": 0.0}), "faults": [], "budget": None}
    )


def fit_benchmark(
    scenario: Scenario, result: Mapping[str, Any], start: DeviceProfile, options: Options, servers: ServerPool
) -> Fit:
    """Fit by Gauss-Newton on relative errors.

    One Jacobian is enough, as times are nearly linear in the inverse efficiencies.
    """
    measured = {key: float(result[key]) for key in _WEIGHTS if _is_figure(result.get(key))}
    weights, goal = np.array([_WEIGHTS[key] for key in measured]), np.array(list(measured.values()))
    steps, lows, highs = np.array(list(_FIGURES.values())).T
    runs: list[tuple[float, DeviceProfile, dict[str, float]]] = []

    def errors(point: Any) -> Any:
        profile = replace(
            start, memory_efficiency=1 / float(point[0]), compute_efficiency=1 / float(point[1]), api_ms=float(point[2])
        )
        options.progress(f"Fitting, run {len(runs) + 1}")
        report = replay(at_full_scale(scenario), replace(options, device=profile, progress=Options.progress), servers)
        if report.verdict != "pass":
            raise AscendsimError(
                f"the scenario does not pass. Its verdict is {summary(report)}", "`ascendsim run` says more."
            )
        found = weights * (np.array([report.metrics[key] for key in measured]) / goal - 1)
        runs.append((float(found @ found), profile, report.metrics))
        return found

    point = origin = np.array([1 / start.memory_efficiency, 1 / start.compute_efficiency, start.api_ms])
    residual = errors(point)
    jacobian = np.array([errors(point + step) - residual for step in np.diag(steps)]).T
    for _ in range(_ROUNDS):
        system = np.vstack([jacobian, _PULL * np.eye(len(point))])
        move = np.linalg.lstsq(system, -np.concatenate([residual, _PULL * (point - origin) / steps]), rcond=None)[0]
        moved = np.clip(point + move * steps, lows, highs)
        if np.abs(jacobian @ ((moved - point) / steps)).max() < _CLOSE:
            break
        point, residual = moved, errors(moved)
    _, profile, after = min(runs, key=lambda run: run[0])
    fitted = tuple(dict.fromkeys((*start.fitted_to, "benchmark")))
    reported = {}
    for key in after:
        is_latency_or_throughput = key.endswith(("_ms", "put")) and "std" not in key
        if is_latency_or_throughput and _is_figure(result.get(key)):
            reported[key] = float(result[key])
    return Fit(replace(profile, fitted_to=fitted), before=runs[0][2], after=after, measured=reported)


def fit_host(scenario: Scenario, bubble_ms: float, start: DeviceProfile, options: Options, servers: ServerPool) -> Fit:
    """Scale the host's costs until a steady step has the recorded bubble.

    The bubble is piecewise linear in the scale.
    """
    runs: list[tuple[float, dict[str, float]]] = []

    def run(scale: float) -> float:
        report, usual = measure(scenario, replace(options, device=replace(start, host_scale=scale)), servers)
        if usual is None:
            raise AscendsimError(
                f"the scenario does not pass. Its verdict is {summary(report)}", "`ascendsim run` says more."
            )
        runs.append((scale, per_step(usual)))
        return runs[-1][1]["bubble_ms"]

    # Each bound is a scale with its bubble. The scale triples until there is an upper bound.
    low = (0.0, 0.0)
    high: tuple[float, float] | None = None
    scale = start.host_scale or 1.0
    for _ in range(8):
        found_ms = run(scale)
        if math.isclose(found_ms, bubble_ms, rel_tol=0.005):
            break
        if found_ms < bubble_ms:
            low = (scale, found_ms)
        else:
            high = (scale, found_ms)
        if high is None:
            scale *= 3
        else:
            low_scale, low_ms = low
            high_scale, high_ms = high
            scale = low_scale + (high_scale - low_scale) * (bubble_ms - low_ms) / (high_ms - low_ms)
    scale, after = min(runs, key=lambda each: abs(each[1]["bubble_ms"] - bubble_ms))
    profile = replace(start, host_scale=scale, fitted_to=tuple(dict.fromkeys((*start.fitted_to, "profile"))))
    return Fit(profile, runs[0][1], after, {"bubble_ms": bubble_ms})
