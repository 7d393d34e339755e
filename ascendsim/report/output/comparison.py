"""This module prints where a real run and its simulation differ."""

from rich.console import Console

from ascendsim.report.comparison import ComparedReport
from ascendsim.report.output.terminal import Printer, columns

_TIMINGS = ("mean_ttft_ms", "mean_tpot_ms", "mean_e2el_ms", "output_throughput")


def print_comparison(report: ComparedReport, console: Console) -> None:
    out, comparison = Printer(console), report.comparison
    out.line()
    if comparison.agrees:
        out.line(("The simulation agrees on the verdict, the findings and the sockets.", "green"))
    else:
        out.line(("The simulation differs:", "bold red"))
    for difference in comparison.differences:
        out.line(f"  {difference.kind}: {difference.message}")
    sim = comparison.sim
    figures = [(key, report.metrics[key], sim.metrics[key]) for key in _TIMINGS]
    figures += [(f"KV blocks of {name}", count, sim.kv_blocks.get(name, 0)) for name, count in report.kv_blocks.items()]
    if rows := [
        (key, f"{ours:.2f}", f"{its:.2f}", f"{its / ours - 1:+.0%}") for key, ours, its in figures if ours and its
    ]:
        header, *lines = columns([("", f"{report.backend} ({report.timing})", f"sim ({sim.timing})", "Error"), *rows])
        out.line((header, "bold"))
        for line in lines:
            out.line(line)
