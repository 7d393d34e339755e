"""This module builds a page as a tree, so that whatever text goes into it stays text."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from rich.cells import cell_len, set_cell_size

from ascendsim.report.output.terminal import plain

Child = Element | str | None
LETTER = 7.3  # the width of one, in the pictures' font


def tag(name: str, *children: Child, **attributes: object) -> Element:
    """Make an element.

    `name` may carry classes, as in "div.card.wide". An underscore in an attribute's name is a dash.
    """
    name, *classes = name.split(".")
    element = Element(name)
    for key, value in attributes.items():
        written = f"{value:.1f}" if isinstance(value, float) else str(value)
        element.set(key.replace("_", "-"), plain(written))
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + plain(child)
        elif child:
            element.text = (element.text or "") + plain(child)
    return element


def table(header: Sequence[str], rows: Iterable[Sequence[Child]]) -> Element:
    element = tag("table", tag("tr", *(tag("th", title) for title in header)))
    for row in rows:
        element.append(tag("tr", *(tag("td", cell) for cell in row)))
    return tag("div.scroll", element)


def picture(label: str, width: float, height: float, *shapes: Child) -> Element:
    """Make an SVG picture that scrolls if it is too wide. `label` is for screen readers."""
    size = {"width": round(width), "height": round(height), "viewBox": f"0 0 {round(width)} {round(height)}"}
    return tag("div.scroll", tag("svg", *shapes, role="img", aria_label=label, **size))


def text(x: float, y: float, words: str, style: str = "", room: float = 1e6) -> Element:
    """Make a text that is cut to fit its room. A text that was cut has the whole as its tooltip."""
    most = max(2, int(room / LETTER))
    name = f"text.{style}".rstrip(".")
    if cell_len(words) <= most:
        return tag(name, words, x=float(x), y=float(y))
    cut = set_cell_size(words, most - 1) + "…"
    return tag(name, cut, tag("title", words), x=float(x), y=float(y))


def box(x: float, y: float, width: float, height: float, style: str, tooltip: str = "") -> Element:
    sizes = {"x": float(x), "y": float(y), "width": float(max(width, 0.6)), "height": float(height)}
    return tag(f"rect.{style}", tag("title", tooltip) if tooltip else None, **sizes)


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> Element:
    return tag(f"path.{style}", d=f"M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}")
