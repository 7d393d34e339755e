"""This module draws a worker's host and device over a few steps, with the device's idle time marked."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ascendsim.events import StepTimed
from ascendsim.report.output.page.markup import LETTER, box, line, picture, text
from ascendsim.report.output.page.plots import ticks

Span = tuple[str, int, int]  # name, start and end

# These sizes are in pixels.
_LEFT = 64
_WIDTH = 880
_LANE = 34


def step_lanes(steps: Sequence[StepTimed]) -> Element:
    """Draw some consecutive steps of one worker, from the start of the second."""
    spans = [span for step in steps for span in step.spans]

    def of_lane(prefix: str) -> list[Span]:
        return [(name.removeprefix(prefix), start, end) for name, start, end in spans if name.startswith(prefix)]

    return lanes(of_lane("host:"), of_lane("device:"), steps[1].time_ns, steps[-1].end_ns)


def lanes(host: Sequence[Span], device: Sequence[Span], start_ns: int, end_ns: int) -> Element:
    scale = _WIDTH / max(1, end_ns - start_ns)

    def x_of(time_ns: int) -> float:
        clamped_ns = min(max(time_ns, start_ns), end_ns)
        return _LEFT + (clamped_ns - start_ns) * scale

    def bars(spans: Sequence[Span], y: float, style: str) -> Iterator[Element]:
        for name, start, end in spans:
            left, right = x_of(start), x_of(end)
            if right > left:
                kind = f"{style}.{name}" if style == "phase" else style
                yield box(left, y, right - left, _LANE, kind, f"{name}: {(end - start) / 1e6:.3f} ms")
                if right - left > LETTER * len(name) + 4:
                    yield text((left + right) / 2, y + 21, name, "middle.inverse")

    top = _LANE + 14 if host else 4
    shapes = [
        text(0, 26, "host" if host else "", "strong"),
        *bars(host, 4, "phase"),
        text(0, top + 22, "device", "strong"),
    ]
    shapes += [*bars(list(_gaps(device, start_ns, end_ns)), top, "bubble"), *bars(device, top, "busy")]
    bottom = top + _LANE + 6
    for ms in ticks((end_ns - start_ns) / 1e6):
        if (x := _LEFT + ms * 1e6 * scale) <= _LEFT + _WIDTH:
            shapes += [line(x, bottom, x, bottom + 5, "axis"), text(x, bottom + 19, f"{ms:g} ms", "dim.middle")]
    return picture("The host and the device", _LEFT + _WIDTH + 30, bottom + 26, *shapes)


def _gaps(busy: Sequence[Span], start_ns: int, end_ns: int) -> Iterator[Span]:
    """Yield the spans between the two times in which the device is not busy."""
    for _, start, end in [*sorted(busy, key=lambda span: span[1]), ("", end_ns, end_ns)]:
        if start > start_ns:
            yield "bubble", start_ns, start
        start_ns = max(start_ns, end)
