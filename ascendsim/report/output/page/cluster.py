"""This module draws the cluster: a frame for each host, a card for each instance, and a line for each connection."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from ascendsim.report.output.page.markup import box, picture, tag, text
from ascendsim.report.report import Report, SocketRow

# These sizes are in pixels.
_CARD = 560  # This is the width of a card.
_ROW = 19
_PAD = 12
_GUTTER = 150  # The connections are drawn in this space, to the right of the cards.
_MOST_ROWS = 12
_MOST_INSTANCES = 24


def cluster_picture(report: Report, hosts: Mapping[str, str]) -> Element | None:
    """Return the picture. If there are too many instances, it prefers those that have an error."""
    rows: dict[str, list[SocketRow]] = {name: [] for name in hosts}
    for row in report.sockets:
        rows.setdefault(row.instance, []).append(row)
    if not rows:
        return None
    troubled = {finding.instance for finding in report.findings if finding.severity == "error"}
    shown = sorted(rows, key=lambda name: name not in troubled)[:_MOST_INSTANCES]
    by_host: dict[str, list[str]] = defaultdict(list)
    for name in rows:
        if name in shown:
            by_host[hosts.get(name, "")].append(name)
    shapes: list[Element] = []
    heights: dict[SocketRow, float] = {}
    y = 1.0
    for host, names in by_host.items():
        top = y
        y += 26 if host else _PAD
        cards: list[Element] = []
        for name in names:
            card, height = _card(name, rows[name], y, heights, is_troubled=name in troubled)
            cards += card
            y += height + _PAD
        shapes.append(box(1, top, _CARD + 2 * _PAD, y - top, "host"))
        shapes.append(text(_PAD, top + 17, f"host {host}" if host else "", "dim", _CARD))
        shapes += cards
        y += _PAD
    if len(rows) > len(shown):
        y += _ROW
        shapes.append(text(_PAD, y - 8, f"and {len(rows) - len(shown)} more instances", "dim"))
    width = _CARD + 2 * _PAD + _GUTTER
    return picture("The cluster", width, y, *shapes, *_connections(heights, hosts))


def _card(
    name: str, rows: list[SocketRow], top: float, heights: dict[SocketRow, float], *, is_troubled: bool
) -> tuple[list[Element], int]:
    """Return the shapes of one instance's card, and its height."""
    shown = rows[:_MOST_ROWS]
    hidden = len(rows) - len(shown)
    height = 30 + _ROW * len(shown)
    if hidden:
        height += _ROW
    shapes = [
        box(_PAD, top, _CARD, height, "card.bad" if is_troubled else "card"),
        text(2 * _PAD, top + 19, name, "strong", _CARD - 2 * _PAD),
        *_rows(shown, top + 19, heights),
    ]
    if hidden:
        shapes.append(text(2 * _PAD, top + height - 10, f"and {hidden} more", "dim"))
    return shapes, height


def _rows(rows: list[SocketRow], top: float, heights: dict[SocketRow, float]) -> Iterator[Element]:
    """Yield the texts of each socket's row, and record in `heights` where its connection starts."""
    for index, row in enumerate(rows, 1):
        y = top + _ROW * index
        style = "" if row.messages else "warn"
        heights[row] = y - 4
        yield text(2 * _PAD, y, row.process, "dim", 84)
        yield text(2 * _PAD + 88, y, f"{row.type} {'binds' if row.mode == 'bind' else 'dials'}", style)
        yield text(2 * _PAD + 188, y, row.address, style, 290)
        yield text(_CARD, y, str(row.messages or "unused"), f"end.{style or 'dim'}")


def _connections(heights: Mapping[SocketRow, float], hosts: Mapping[str, str]) -> Iterator[Element]:
    """Yield a curve from each connecting socket to its listener. A listener on the same host is preferred."""
    x = _CARD + _PAD
    for dial, start in heights.items():
        if dial.mode != "connect":
            continue
        listeners = [row for row in heights if row.mode == "bind" and row.address == dial.address]
        near = [row for row in listeners if hosts.get(row.instance) == hosts.get(dial.instance)]
        if listeners:
            end = heights[(near or listeners)[-1]]
            reach = x + min(_GUTTER * 1.2, 30 + abs(end - start) / 3)
            yield tag("path.wire", d=f"M{x} {start}C{reach} {start} {reach} {end} {x} {end}")
            yield tag("circle.plug", cx=x, cy=end, r=4)
