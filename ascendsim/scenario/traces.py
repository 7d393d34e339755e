"""This module reads recorded workloads: Mooncake's JSONL, and Mooncake's, Azure's and BurstGPT's CSV."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ascendsim.errors import ScenarioError
from ascendsim.files.text_files import number, read_table, text_lines
from ascendsim.scenario.schema import MAX_TOKENS
from ascendsim.scenario.timestamps import UNITS, Cell, Format, seconds_of

BLOCK_TOKENS = 512  # that one of Mooncake's hash ids stands for
# The name of the column with the input's length tells the format.
_FORMATS: dict[str, Format] = {"contexttokens": "Azure", "requesttokens": "BurstGPT", "inputlength": "Mooncake"}
_COLUMNS = {
    "time": ("timestamp", *(f"timestamp{unit}" for unit in UNITS)),
    "input": tuple(_FORMATS),
    "output": ("generatedtokens", "responsetokens", "outputlength"),
    "blocks": ("hashids",),
}
_REMEDY = "A trace is Mooncake JSONL or CSV, Azure CSV (TIMESTAMP,ContextTokens,GeneratedTokens) or BurstGPT CSV."


@dataclass(frozen=True)
class Row:
    """A row is one recorded request of a trace, with its arrival time and its lengths."""

    time_s: float
    input_tokens: int
    output_tokens: int
    blocks: tuple[int, ...] = ()  # equal ids mean equal prefixes


def read_trace(path: Path, limit: int | None) -> list[Row]:
    """Return a trace's first rows, sorted by arrival.

    A row without input or output is a failed request, and is left out.
    """
    first = next((line for line in text_lines(path) if not _is_blank(line)), "")
    rows = _read_json(path, limit) if first.lstrip().startswith("{") else _read_csv(path, limit)
    if not rows:
        raise ScenarioError("it holds no request", _REMEDY, str(path))
    rows.sort(key=lambda row: row.time_s)
    if rows[-1].time_s - rows[0].time_s > 366 * 86_400:
        raise ScenarioError("its requests span over a year", "Check the unit of its timestamps.", str(path))
    return rows


def _is_request(row: Row, where: str) -> bool:
    if not (0 <= row.input_tokens <= MAX_TOKENS and 0 <= row.output_tokens <= MAX_TOKENS):
        raise ScenarioError(f"a length is not from 0 to {MAX_TOKENS}", "Correct the row.", where)
    return bool(row.input_tokens and row.output_tokens)


def _is_blank(line: str) -> bool:
    return not line.strip(" \t\n\x1a") or line.startswith(("#", "//", "```"))


def _whole(value: Any) -> int:
    parsed = number(str(value))
    if parsed != int(parsed):
        raise ValueError(f"{value} is no whole number")
    return int(parsed)


def _read_json(path: Path, limit: int | None) -> list[Row]:
    requests = (row for line, row in _json_rows(path) if _is_request(row, f"{path}:{line}"))
    return list(itertools.islice(requests, limit))


def _json_rows(path: Path) -> Iterator[tuple[int, Row]]:
    for line, text in enumerate(text_lines(path), 1):
        if _is_blank(text):
            continue
        try:
            record = json.loads(text)
            lengths = _whole(record["input_length"]), _whole(record["output_length"])
            yield (
                line,
                Row(
                    float(number(str(record["timestamp"]))) / 1000,
                    *lengths,
                    tuple(map(_whole, record.get("hash_ids") or ())),
                ),
            )
        except KeyError as error:
            raise ScenarioError(f"{error} is missing", _REMEDY, f"{path}:{line}") from None
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            remedy = "Each line is one JSON object, with timestamp, input_length and output_length."
            raise ScenarioError(f"cannot read this line: {error}", remedy, f"{path}:{line}") from None


def _read_csv(path: Path, limit: int | None) -> list[Row]:
    names, table = read_table(path, _COLUMNS, _REMEDY, optional=("blocks",))
    requests = _csv_requests(path, table)
    taken = list(itertools.islice(requests, limit))
    if not taken:
        return []
    stated_unit = names["time"].removeprefix("timestamp")
    later_cells = (cell for cell, _ in requests)
    times = seconds_of([cell for cell, _ in taken], later_cells, stated_unit, _FORMATS[names["input"]])
    return [replace(row, time_s=time_s) for (_, row), time_s in zip(taken, times, strict=True)]


def _csv_requests(path: Path, table: Iterator[tuple[int, list[str], bool]]) -> Iterator[tuple[Cell, Row]]:
    """List each request's time as it is written, and the rest of its row. Only the whole column explains a time."""
    for line, (time, inputs, outputs, ids), comma in table:
        where = f"{path}:{line}"
        try:
            blocks = tuple(_whole(each) for each in re.findall(r"[^][\s,;]+", ids))
            row = Row(0, _whole(number(inputs, comma)), _whole(number(outputs, comma)), blocks)
        except ValueError as error:
            remedy = "Write lengths as plain whole numbers, and hash_ids as a list of them."
            raise ScenarioError(f"cannot read this row: {error}", remedy, where) from None
        if _is_request(row, where):
            yield Cell(time, where, comma), row
