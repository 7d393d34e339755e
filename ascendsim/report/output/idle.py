"""This module prints the report of `ascendsim bubble --profile`."""

from rich.console import Console

from ascendsim.report.idle import IdleReport
from ascendsim.report.output.terminal import Printer, columns


def print_idle(report: IdleReport, console: Console) -> None:
    out = Printer(console)
    share = report.idle_us / report.span_us if report.span_us else 0
    out.line(
        "The device idles ",
        (f"{share:.1%} of the time", "bold"),
        f" in {report.profile} (measured, {report.kernels} kernels).",
    )
    out.line(f"Span {report.span_us:.3f} us, busy {report.busy_us:.3f} us, idle {report.idle_us:.3f} us.")
    if step := report.per_step:
        out.line(
            f"The median of {step['steps']} steps: {step['step_ms']:.2f} ms, {step['bubble_ms']:.2f} ms of it idle."
        )
    gaps = [(f"{gap.idle_us:12.3f}", f"{gap.at_us:14.3f}", gap.after, gap.before) for gap in report.gaps]
    totals = [(f"{idle_us:12.3f}", name) for name, idle_us in report.idle_before_us.items()]
    for header, rows in (
        (("   Idle (us)", "       At (us)", "After", "Before"), gaps),
        (("   Idle (us)", "In all, before"), totals),
    ):
        if rows:
            title, *lines = columns([header, *rows])
            out.line()
            out.line((title, "bold"))
            for line in lines:
                out.line(line)
