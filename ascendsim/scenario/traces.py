"""This module reads recorded workloads: Mooncake's JSONL, and Azure's and BurstGPT's CSV."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ascendsim.errors import ScenarioError
from ascendsim.scenario.schema import MAX_TOKENS
from ascendsim.text_files import number, read_rows, text_lines

BLOCK_TOKENS = 512  # that one of Mooncake's hash ids stands for
_COLUMNS = {
    "time": ("timestamp",),
    "input": ("contexttokens", "requesttokens", "inputlength"),
    "output": ("generatedtokens", "responsetokens", "outputlength"),
}
_REMEDY = "A trace is Mooncake JSONL, Azure CSV (TIMESTAMP,ContextTokens,GeneratedTokens) or BurstGPT CSV."


@dataclass(frozen=True)
class Row:
    time_s: float
    input_tokens: int
    output_tokens: int
    blocks: tuple[int, ...] = ()  # equal ids mean equal prefixes


def read_trace(path: Path, limit: int | None) -> list[Row]:
    """Return a trace's first rows, sorted by arrival.

    A row without input or output is a failed request, and is left out.
    """
    first = next((line for line in text_lines(path) if not _is_blank(line)), "")
    rows = []
    for line, row in _json_rows(path) if first.lstrip().startswith("{") else _csv_rows(path):
        if not (0 <= row.input_tokens <= MAX_TOKENS and 0 <= row.output_tokens <= MAX_TOKENS):
            raise ScenarioError(f"a length is not from 0 to {MAX_TOKENS}", "Correct the row.", f"{path}:{line}")
        if row.input_tokens and row.output_tokens:
            rows.append(row)
        if len(rows) == limit:
            break
    if not rows:
        raise ScenarioError("it holds no request", _REMEDY, str(path))
    rows.sort(key=lambda row: row.time_s)
    if rows[-1].time_s - rows[0].time_s > 366 * 86_400:
        raise ScenarioError("its requests span over a year", "Check the unit of its timestamps.", str(path))
    return rows


def _is_blank(line: str) -> bool:
    return not line.strip(" \t\n\x1a") or line.startswith(("#", "//", "```"))


def _whole(value: Any) -> int:
    parsed = number(str(value))
    if parsed != int(parsed):
        raise ValueError(f"{value} is no whole number")
    return int(parsed)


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


def _csv_rows(path: Path) -> Iterator[tuple[int, Row]]:
    for line, (time, inputs, outputs), comma in read_rows(path, _COLUMNS, _REMEDY):
        try:
            yield line, Row(_seconds(time, comma), _whole(number(inputs, comma)), _whole(number(outputs, comma)))
        except ValueError as error:
            remedy = "Write times as seconds or as 2023-11-16 18:17:03.98, and lengths as plain whole numbers."
            raise ScenarioError(f"cannot read this row: {error}", remedy, f"{path}:{line}") from None


def _seconds(text: str, comma: bool) -> float:
    if ":" not in text:
        seconds = float(number(text, comma))
        if not math.isfinite(seconds):
            raise ValueError(f"'{text}' is no time")
        return seconds
    moment = datetime.fromisoformat(text.replace("/", "-"))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
