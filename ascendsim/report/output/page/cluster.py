"""This module draws the cluster: a frame for each host, a card for each instance, and a line for each connection."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from ascendsim.report.output.page.markup import box, picture, tag, text
from ascendsim.report.report import Report, SocketRow

_CARD, _ROW, _PAD, _GUTTER, _MOST_ROWS, _MOST_INSTANCES = 560, 19, 12, 150, 12, 24


def cluster_picture(report: Report, hosts: Mapping[str, str]) -> Element | None:
    rows: dict[str, list[SocketRow]] = {name: [] for name in hosts}
    for row in report.sockets:
        rows.setdefault(row.instance, []).append(row)
    troubled = {finding.instance for finding in report.findings if finding.severity == "error"}
    shown = sorted(rows, key=lambda name: name not in troubled)[:_MOST_INSTANCES]
    by_host: dict[str, list[str]] = defaultdict(list)
    for name in filter(shown.__contains__, rows):
        by_host[hosts.get(name, "")].append(name)
    shapes: list[Element] = []
    heights: dict[SocketRow, float] = {}
    y = 1.0
    for host, names in by_host.items():
        top, frame, y = y, len(shapes), y + (26 if host else _PAD)
        for name in names:
            own = rows[name][:_MOST_ROWS]
            height = 30 + _ROW * (len(own) + (len(rows[name]) > len(own)))
            shapes += [box(_PAD, y, _CARD, height, "card.bad" if name in troubled else "card")]
            shapes += [text(2 * _PAD, y + 19, name, "strong", _CARD - 2 * _PAD), *_rows(own, y + 19, heights)]
            if len(rows[name]) > len(own):
                shapes.append(text(2 * _PAD, y + height - 10, f"and {len(rows[name]) - len(own)} more", "dim"))
            y += height + _PAD
        shapes[frame:frame] = [
            box(1, top, _CARD + 2 * _PAD, y - top, "host"),
            text(_PAD, top + 17, host and f"host {host}", "dim", _CARD),
        ]
        y += _PAD
    if len(rows) > len(shown):
        shapes.append(text(_PAD, (y := y + _ROW) - 8, f"and {len(rows) - len(shown)} more instances", "dim"))
    width = _CARD + 2 * _PAD + _GUTTER
    return picture("The cluster", width, y, *shapes, *_connections(heights, hosts)) if rows else None


def _rows(rows: list[SocketRow], top: float, heights: dict[SocketRow, float]) -> Iterator[Element]:
    for index, row in enumerate(rows, 1):
        y, style = top + _ROW * index, "" if row.messages else "warn"
        heights[row] = y - 4
        yield text(2 * _PAD, y, row.process, "dim", 84)
        yield text(2 * _PAD + 88, y, f"{row.type} {'binds' if row.mode == 'bind' else 'dials'}", style)
        yield text(2 * _PAD + 188, y, row.address, style, 290)
        yield text(_CARD, y, str(row.messages or "unused"), f"end.{style or 'dim'}")


def _connections(heights: Mapping[SocketRow, float], hosts: Mapping[str, str]) -> Iterator[Element]:
    x = _CARD + _PAD
    for dial, start in ((row, y) for row, y in heights.items() if row.mode == "connect"):
        listeners = [row for row in heights if row.mode == "bind" and row.address == dial.address]
        near = [row for row in listeners if hosts.get(row.instance) == hosts.get(dial.instance)]
        if listener := next(reversed(near or listeners), None):
            end = heights[listener]
            reach = x + min(_GUTTER * 1.2, 30 + abs(end - start) / 3)
            yield tag("path.wire", d=f"M{x} {start}C{reach} {start} {reach} {end} {x} {end}")
            yield tag("circle.plug", cx=x, cy=end, r=4)
