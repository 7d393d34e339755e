"""This module plots the latencies of each request against its arrival time."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from ascendsim.report.output.page.markup import line, picture, tag, text
from ascendsim.report.readers.recording import Latency

_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 30, 236, 140
_TITLES = {"ttft_ms": "Time to first token", "tpot_ms": "Time per output token", "e2el_ms": "End to end"}


def ticks(largest: float) -> list[float]:
    """Return round numbers from 0 up to `largest`, or just past it."""
    largest = largest or 1
    unit = 10 ** math.floor(math.log10(largest / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= largest / 4)
    return [float(f"{step * index:.6g}") for index in range(math.ceil(largest / step) + 1)]


def latency_plots(latencies: Sequence[Latency]) -> Element:
    first_s = min(each.arrived_s for each in latencies)
    plots = (
        _scatter(f"{title} (ms)", [(each.arrived_s - first_s, getattr(each, key)) for each in latencies])
        for key, title in _TITLES.items()
    )
    return tag("div.row", *plots)


def _scatter(title: str, points: list[tuple[float, float]]) -> Element:
    across, up = (ticks(max(values)) for values in zip(*points, strict=True))
    bottom, shapes = _TOP + _HEIGHT, [text(0, 14, title, "strong")]
    for value in up:
        y = bottom - value / up[-1] * _HEIGHT
        shapes += [line(_LEFT, y, _LEFT + _WIDTH, y, "grid"), text(_LEFT - 8, y + 4, f"{value:g}", "dim.end")]
    shapes += [text(_LEFT + value / across[-1] * _WIDTH, bottom + 18, f"{value:g}", "dim.middle") for value in across]
    shapes.append(text(_LEFT + _WIDTH / 2, bottom + 36, "arrival (s)", "dim.middle"))
    for x, y in points:
        shapes.append(tag("circle.point", cx=_LEFT + x / across[-1] * _WIDTH, cy=bottom - y / up[-1] * _HEIGHT, r=3))
    return picture(title, _LEFT + _WIDTH + 20, bottom + 42, *shapes)
