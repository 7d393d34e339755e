"""This module makes the table of a matrix whose scenario has an SLO."""

from ascendsim.report.matrix import MatrixReport, goodput_per_device

HEADER = ("Rank", "Cell", "Devices", "Median TTFT", "P99 TTFT", "Median TPOT", "P99 TPOT", "Goodput", "Per device")
_LATENCIES = ("median_ttft_ms", "p99_ttft_ms", "median_tpot_ms", "p99_tpot_ms")


def title(report: MatrixReport) -> str:
    text = "The cells that meet the SLO are ranked by goodput per device. Times are in ms, and goodput is in req/s."
    if any(cell.timing == "estimated" for cell in report.cells):
        text += " The device is not calibrated, so this ranking is only an estimate."
    return text


def rows(report: MatrixReport) -> list[tuple[str, ...]]:
    ranks = {name: rank for rank, name in enumerate(report.ranking or (), 1)}
    served = [cell for cell in report.cells if "request_goodput" in cell.metrics]
    return [
        (
            str(ranks.get(cell.name, "-")),
            cell.name,
            str(cell.devices),
            *(f"{cell.metrics[key]:.1f}" for key in _LATENCIES),
            f"{cell.metrics['request_goodput']:.2f}",
            f"{goodput_per_device(cell):.2f}",
        )
        for cell in sorted(served, key=lambda cell: ranks.get(cell.name, len(served) + 1))
    ]
