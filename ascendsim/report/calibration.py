"""This module defines and prints the report of `ascendsim calibrate`."""

from dataclasses import dataclass

from rich.console import Console

from ascendsim.report.terminal import Printer, columns


@dataclass(frozen=True)
class FittedMetric:
    measured: float
    estimated: float
    calibrated: float


@dataclass(frozen=True)
class FittedFigure:
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class CalibrationReport:
    version: int = 1
    scenario: str
    saved: str
    fitted_to: list[str]
    metrics: dict[str, FittedMetric]
    figures: dict[str, FittedFigure]


def print_calibration(report: CalibrationReport, console: Console) -> None:
    out = Printer(console)
    metrics = [("Metric", "Measured", "Estimated", "Calibrated", "Error")]
    for name, each in report.metrics.items():
        error = f"{each.calibrated / each.measured - 1:+.1%}" if each.measured else ""
        metrics.append((name, f"{each.measured:.2f}", f"{each.estimated:.2f}", f"{each.calibrated:.2f}", error))
    figures = [(name, f"{each.before:.3g}", f"{each.after:.3g}") for name, each in report.figures.items()]
    for line in (*columns(metrics), "", *columns([("Figure", "Before", "After"), *figures]), ""):
        out.line(line)
    out.line(f"Saved {report.saved}. Use it as a scenario's `device`.")
    if "profile" not in report.fitted_to:
        out.line("A benchmark cannot separate host time from device time. Bubbles stay estimates without --profile.")
