"""This module reads text files and CSV tables as tools and spreadsheets save them."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from ascendsim.errors import AscendsimError, ScenarioError
from ascendsim.files.watched import note_input

_TITLE_LINES = 20
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, '\u00a0\u202f]\d{3})+(\.\d*)?")


@contextmanager
def open_text(file: Path | int, name: str | None = None) -> Iterator[io.TextIOWrapper]:
    """Open a path or a file descriptor as UTF-8 or UTF-16 text, with any kind of line end.

    A byte of another encoding does no harm in a comment, so it is replaced. Callers refuse it in a value.
    """
    if isinstance(file, Path) and not os.path.isdir(file):
        note_input(file)
    try:
        with open(file, "rb", closefd=isinstance(file, Path)) as stream:
            head = stream.peek(4)[:4]
            if head.startswith((b"PK\x03", b"\x1f\x8b")):
                remedy = "Unpack it, or save it as text, such as CSV."
                raise ScenarioError("this is an archive or a workbook", remedy, name or str(file))
            yield io.TextIOWrapper(stream, json.detect_encoding(head), errors="replace")
    except OSError as error:
        raise ScenarioError(f"cannot read it: {error.strerror}", "Check the path.", name or str(file)) from None


def text_lines(path: Path) -> Iterator[str]:
    with open_text(path) as lines:
        yield from lines


def read_rows(
    path: Path, columns: Mapping[str, Sequence[str]], remedy: str, optional: Sequence[str] = ()
) -> Iterator[tuple[int, list[str], bool]]:
    """Yield each row's line, its cells in the order of `columns`, and whether a comma in a number is the decimal mark.

    A column goes by any of its names, which are lower-case letters alone. A missing optional one reads as "".
    """
    yield from read_table(path, columns, remedy, optional)[1]


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], remedy: str, optional: Sequence[str] = ()
) -> tuple[dict[str, str], Iterator[tuple[int, list[str], bool]]]:
    """Return the name under which each column was found, and the rows as `read_rows` gives them."""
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
                found = {key: header[place] for key, place in zip(columns, places, strict=True) if place is not None}
                reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
                return found, _cells(path, reader, skipped, header, places, delimiter != ",")
    wanted = ", ".join(key for key in columns if key not in optional)
    raise AscendsimError(f"it has no header with columns for {wanted}", remedy, f"{path}:1")


def _letters(cell: str) -> str:
    return re.sub(r"[^a-z]", "", cell.lower().replace("\u00b5", "u").replace("\u03bc", "u"))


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
    """Parse a number exactly, or raise ValueError. A float would resolve only 0.25 microseconds of an epoch time."""
    if _PLAIN.fullmatch(text):
        return Decimal(text)
    if comma and text.count(",") == 1 and _PLAIN.fullmatch(text.replace(",", ".")):
        return Decimal(text.replace(",", "."))
    if _GROUPED.fullmatch(text) and ("." in text or "," not in text or text.count(",") > 1):
        return Decimal(re.sub(r"[^\d.+-]", "", text))
    raise ValueError(f"'{text}' is not a plain number")
