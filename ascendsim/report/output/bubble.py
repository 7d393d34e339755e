"""This module prints the report of `ascendsim bubble`."""

from rich.console import Console

from ascendsim.report.bubble import BubbleReport, LineShare, OtherSteps, SiteRow
from ascendsim.report.output.terminal import Printer, columns

_OPS_SHOWN, _LINES_SHOWN, _OTHER_LINES_SHOWN = 8, 10, 3
_MANY = ("numpy_ops", "python_lines")  # Only the largest changes of these are printed.
TITLES = {
    "h2d_copies": "Host-to-device copies",
    "d2h_copies": "Device-to-host copies",
    "syncs": "Syncs",
    "device_ops": "Device ops",
    "host_ops": "Host ops",
    "numpy_ops": "NumPy ops",
    "python_lines": "Lines of Python",
    "connector_waits": "Waits in a connector",
}


def print_bubble(report: BubbleReport, console: Console) -> None:
    out = Printer(console)
    out.verdict(report)
    out.findings(report.findings)
    for gap in report.unsupported:
        out.gap(gap)
    if step := report.per_step:
        out.line()
        bubble = f"{step['bubble_ms']:.2f} ms of each {step['step_ms']:.2f} ms step"
        bubble += f" ({step['bubble_share']:.0%}, {report.timing})"
        out.line(
            f"The device of {report.instance} idles ",
            (bubble, "bold"),
            f", over {step['steps']} steady steps of {step['requests']} requests.",
        )
        for row in columns([(name, f"{ms:6.2f} ms") for name, ms in report.phases_ms.items()]):
            out.line(f"  {row}")
        if report.lines and not report.against:
            out.line()
            out.line((f"The lines with the largest share ({report.timing}):", "bold"))
            _print_lines(report.lines[:_LINES_SHOWN], out)
        for hint in report.hints:
            out.line()
            out.line((hint.kind, "yellow"), f": {hint.message}")
            out.line("  at ", (hint.where, "bold"))
        if not report.recording:
            (_print_changes if report.against else _print_sites)(report, out)
        for other in report.other_steps:
            _print_other(other, out)
    out.line()
    out.notes(report.notes)
    out.footer(report)


def _print_lines(lines: list[LineShare], out: Printer) -> None:
    rows = [
        (f"{1000 * each.bubble_ms:8.0f}", f"{1000 * each.host_ms:6.0f}", each.work, f"{each.where} in {each.function}")
        for each in lines
    ]
    for row in columns([("Bubble (us)", "Host (us)", "Most of it", "Line"), *rows]):
        out.line(f"  {row}")


def _rows(sites: list[SiteRow], sign: str, out: Printer) -> None:
    """With a sign, the rows are changes. Each then says what it does to the bubble, and to the host's time."""
    rows = []
    for site in sites:
        gain = [f"{1000 * site.bubble_ms:+.0f} us idle", f"{1000 * site.host_ms:+.0f} us host"] if sign else []
        rows.append((f"{site.count:{sign}4}", site.op, *gain, f"{site.where} in {site.function}", site.source[:70]))
    for row in columns(rows):
        out.line(row)


def _print_sites(report: BubbleReport, out: Printer) -> None:
    for kind, title in TITLES.items():
        out.line()
        out.line((f"{title}: {report.per_step[kind]} a step", "bold"))
        sites = [site for site in report.sites if site.kind == kind]
        (_largest_rows if kind.endswith(("ops", "lines")) else _rows)(sites, "", out)


def _largest_rows(sites: list[SiteRow], sign: str, out: Printer) -> None:
    _rows(sorted(sites, key=lambda site: -abs(site.count))[:_OPS_SHOWN], sign, out)
    if len(sites) > _OPS_SHOWN:
        out.line((f"      and {len(sites) - _OPS_SHOWN} more lines, which --json lists", "dim"))


def _print_other(other: OtherSteps, out: Printer) -> None:
    step = other.per_step
    out.line()
    out.line((f"A {other.kind} step", "bold"), f" idles {step['bubble_ms']:.2f} ms of {step['step_ms']:.2f} ms.")
    for kind, title in TITLES.items():
        if step[kind] or (other.against and other.against[kind]):
            out.line(f"  {title}: {step[kind]}", f" ({step[kind] - other.against[kind]:+})" if other.against else "")
        _largest_rows([site for site in other.changes if site.kind == kind], "+", out)
    if other.lines and not other.against:
        _print_lines(other.lines[:_OTHER_LINES_SHOWN], out)


def _print_changes(report: BubbleReport, out: Printer) -> None:
    ours, theirs = report.per_step, report.against or {}
    rows = [
        (title, str(theirs[kind]), str(ours[kind]), f"{ours[kind] - theirs[kind]:+}") for kind, title in TITLES.items()
    ]
    before, after = theirs["bubble_ms"], ours["bubble_ms"]
    rows.append((f"Bubble (ms, {report.timing})", f"{before:.2f}", f"{after:.2f}", f"{after - before:+.2f}"))
    header, *lines = columns([("Per step", theirs["target"], report.target, "Change"), *rows])
    out.line()
    out.line((header, "bold"))
    for line in lines:
        out.line(line)
    for kind, title in TITLES.items():
        if changes := [site for site in report.changes if site.kind == kind]:
            out.line()
            out.line((title, "bold"))
            (_largest_rows if kind in _MANY else _rows)(changes, "+", out)
    out.line()
    out.line(
        f"Removed lines are numbered as in {theirs['target']}."
        if report.changes
        else "No difference in what a step issues."
    )
