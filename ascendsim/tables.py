"""Reads text files and CSV tables as tools and spreadsheets save them."""

import codecs
import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from ascendsim.errors import AscendsimError

_TITLE_LINES = 20
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, '\u00a0\u202f]\d{3})+(\.\d*)?")


def text_lines(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as stream:
            head = stream.read(4)
        if head.startswith((b"PK\x03", b"\x1f\x8b")):
            raise AscendsimError("this is an archive or a workbook", "Unpack it, or save it as CSV.", str(path))
        wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace") as lines:
            yield from lines
    except OSError as error:
        raise AscendsimError(f"cannot read it: {error.strerror}", "Check the path.", str(path)) from None


def read_rows(
    path: Path, columns: Mapping[str, Sequence[str]], remedy: str, optional: Sequence[str] = ()
) -> Iterator[tuple[int, list[str], bool]]:
    """Each row's line, its cells in the order of `columns`, and whether a comma in a number is the decimal mark.

    A column goes by any of its names, which are lower-case letters alone. A missing optional one reads as "".
    """
    lines = text_lines(path)
    for skipped, text in zip(range(1, _TITLE_LINES), lines, strict=False):
        for delimiter in ",;\t|":
            header = [
                _letters(cell) for cell in next(csv.reader([text[:100_000].replace("\0", "")], delimiter=delimiter), [])
            ]
            places = [
                next((header.index(name) for name in names if name in header), None) for names in columns.values()
            ]
            if all(place is not None or key in optional for key, place in zip(columns, places, strict=True)):
                yield from _cells(
                    path,
                    csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t"),
                    skipped,
                    header,
                    places,
                    delimiter != ",",
                )
                return
    wanted = ", ".join(key for key in columns if key not in optional)
    raise AscendsimError(f"it has no header with columns for {wanted}", remedy, f"{path}:1")


def _letters(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower())


def _cells(
    path: Path,
    reader: Any,
    skipped: int,
    header: list[str],
    places: list[int | None],
    comma: bool,
) -> Iterator[tuple[int, list[str], bool]]:
    needed, width = max(place for place in places if place is not None) + 1, len(header)
    try:
        for row in reader:
            if len(row) < needed or any(row[width:]):
                if "".join(row).strip(" \t\x1a") and not row[0].startswith(("#", "```")):
                    problem = f"this row has {len(row)} cells, and the header {width}"
                    raise AscendsimError(problem, "Correct or remove it.", f"{path}:{skipped + reader.line_num}")
                continue
            cells = ["" if place is None else row[place].strip() for place in places]
            repeated = not cells[0][:1].isdigit() and list(map(_letters, row)) == header  # files that were joined
            if any(cells) and not repeated:
                yield skipped + reader.line_num, cells, comma
    except csv.Error as error:
        raise AscendsimError(
            f"this is not CSV: {error}", "Check its quotes.", f"{path}:{skipped + reader.line_num}"
        ) from None


def number(text: str, comma: bool = False) -> Decimal:
    """Exact, since a float resolves only 0.25 microseconds of an epoch time. Raises ValueError."""
    if _PLAIN.fullmatch(text):
        return Decimal(text)
    if comma and text.count(",") == 1 and _PLAIN.fullmatch(text.replace(",", ".")):
        return Decimal(text.replace(",", "."))
    if _GROUPED.fullmatch(text) and ("." in text or "," not in text or text.count(",") > 1):
        return Decimal(re.sub(r"[^\d.+-]", "", text))
    raise ValueError(f"'{text}' is not a plain number")
