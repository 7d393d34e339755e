"""This module prints the report of `ascendsim calibrate`."""

from rich.console import Console

from ascendsim.report.calibration import CalibrationReport
from ascendsim.report.output.terminal import Printer, columns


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
