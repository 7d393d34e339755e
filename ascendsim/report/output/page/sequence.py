"""This module draws one request's messages, as a sequence diagram that ends at the fault."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from rich.cells import cell_len

from ascendsim.events import to_ns
from ascendsim.findings import Finding
from ascendsim.report.output.page.markup import LETTER, box, line, picture, tag, text
from ascendsim.report.readers.recording import CLIENT, Arrow, Story

# These sizes are in pixels.
_LEFT = 170
_LANE = 230  # This is the least distance between two parties.
_ROW = 27
_TOP = 58
_MARGIN = 28
_MOST_LETTERS = 48


def sequence_diagram(story: Story, finding: Finding | None) -> Element:
    arrows = list(story.arrows)
    if finding and finding.instance:
        end_ns = to_ns(finding.time_s)
        arrows = [arrow for arrow in arrows if arrow.time_ns <= end_ns]
        for number, moment in enumerate(finding.story, 1):
            party = moment.instance or CLIENT
            arrows.append(Arrow(to_ns(moment.time_s), party, party, f"{number}. {moment.what[:_MOST_LETTERS]}", "told"))
        arrows.sort(key=lambda arrow: arrow.time_ns)
        arrows.append(
            Arrow(
                max([end_ns, *(each.time_ns for each in arrows)]),
                finding.instance,
                finding.instance,
                finding.check,
                "end",
            )
        )
    ends = [party for arrow in arrows for party in (arrow.source, arrow.target)]
    parties = list(dict.fromkeys([CLIENT, *ends]))
    labels = [*parties, *(arrow.label for arrow in arrows)]
    lane = max(_LANE, _MARGIN + round(LETTER * max(map(cell_len, labels))))  # So no label is cut off.
    lanes = {party: _LEFT + lane * index for index, party in enumerate(parties)}
    height = _TOP + _ROW * len(arrows)
    shapes = []
    for party, x in lanes.items():
        width = max(160, LETTER * cell_len(party) + 20)
        shapes += [line(x, 28, x, height, "life"), box(x - width / 2, 2, width, 26, "card")]
        shapes.append(text(x, 20, party.lstrip("\0"), "strong.middle"))
    for index, arrow in enumerate(arrows):
        y = _TOP + _ROW * index
        shapes += [
            text(80, y, f"{(arrow.time_ns - story.arrived_ns) / 1e6:,.1f} ms", "dim.end"),
            *_drawn(arrow, lanes, y),
        ]
    return picture(f"The messages of request {story.request}", _LEFT + lane * len(parties), height, *shapes)


def _drawn(arrow: Arrow, lanes: dict[str, int], y: float) -> Iterator[Element]:
    """Yield the shapes of one row: a box for the finding, a dot for an event within one party, or an arrow."""
    start, end = lanes[arrow.source], lanes[arrow.target]
    style = {"fault": "bad", "end": "bad", "told": "strong"}.get(arrow.style, "")
    if arrow.style == "end":
        yield box(start - 60, y - 15, 120, 22, "stop")
        yield text(start, y + 1, arrow.label, "middle.strong.inverse")
    elif start == end:
        yield tag(f"circle.{arrow.style}", cx=start, cy=y - 4, r=4)
        yield text(start + 9, y, arrow.label, f"halo.{style or 'dim'}")
    else:
        back = 8 if start > end else -8
        yield line(start, y, end, y, f"arrow.{arrow.style}")
        yield tag(f"path.head.{arrow.style}", d=f"M{end} {y}l{back} -4v8z")
        yield text(min(start, end) + 14, y - 6, arrow.label, f"halo.{style}".rstrip("."))
