"""This module reads a trace's column of times, as its owners publish it and as spreadsheets save it again."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Literal, NamedTuple

from ascendsim.errors import ScenarioError
from ascendsim.files.text_files import number

Format = Literal["Azure", "BurstGPT", "Mooncake"]

_DAY_S, _HOUR_S = 86_400, 3600
# Each is the length of a unit in seconds, as a fraction.
UNITS = {
    **dict.fromkeys(("s", "sec", "seconds"), (1, 1)),
    **dict.fromkeys(("ms", "milliseconds"), (1, 10**3)),
    "us": (1, 10**6),
    "ns": (1, 10**9),
    "days": (_DAY_S, 1),
}
# A time of 2001 to 2096 that counts from 1970 shows its unit by its size.
_EPOCHS = {"s": 10**9, "ms": 10**12, "us": 10**15, "ns": 10**18}
_SPREADSHEET_DAYS = 43_831, 51_136  # These are the first days of 2020 and of 2040.
_LONGEST_AZURE_DAYS = 31
_NAME_THE_UNIT = "Name the unit in the header, as timestamp_s, timestamp_ms or timestamp_days."
_SAVE_AGAIN = "Use the original file, or save this column with the format yyyy-mm-dd hh:mm:ss.000."

_ISO = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[.,]?\d* ?(Z|[+-][\d:]+)?")
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d")  # A spreadsheet shows, and saves, six digits of a long number.
_MINUTES = re.compile(r"(\d\d):(\d\d)[.,](\d)")  # Excel saves only this of a time that has a fraction of a second.
_CLOCK = re.compile(r"(?<![\d:])(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?")
_AFTERNOON, _MORNING = r"(?<![a-z])p\.?m\b\.?|下午", r"(?<![a-z])a\.?m\b\.?|上午"
_DATE_FORMATS = (
    *("%Y %m %d", "%m %d %Y", "%d %m %Y", "%m %d %y", "%d %m %y", "%y %m %d"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%d %B %Y", "%B %d %Y"),
    "",  # The column has only times of the day.
)


class Cell(NamedTuple):
    """A cell is the text of one time in a trace's column, with its place in the file."""

    text: str
    where: str
    comma: bool  # It is the decimal mark.


class _Moment(NamedTuple):
    """A moment is a date and a time of day, before we know the order of the date's parts."""

    day: str  # These are the date's three parts, in the order in which they are written.
    clock: time
    has_seconds: bool


def seconds_of(cells: Sequence[Cell], later: Iterator[Cell], stated_unit: str, trace: Format) -> list[float]:
    """Return the time of each cell in seconds. `later` is the rest of the column, which may settle a doubt."""
    if ":" not in cells[0].text and _is_number(cells[0]):
        numbers = [_number(cell) for cell in cells]
        _refuse_rounded(cells)
        times, parts = UNITS[stated_unit or _unit_of(numbers, cells, trace)]
        return [float(each) * times / parts for each in numbers]
    if all(_MINUTES.fullmatch(cell.text) for cell in cells):
        return _without_hours(cells)
    if all(_ISO.fullmatch(cell.text) for cell in cells):
        return [_iso_seconds(cell) for cell in cells]
    return _dated(cells, later)


def _unreadable(cell: Cell) -> ScenarioError:
    remedy = "Write all times alike: as numbers, or as 2023-11-16 18:17:03.98."
    return ScenarioError(f"cannot read this row: '{cell.text}' is no time like the others", remedy, cell.where)


def _is_number(cell: Cell) -> bool:
    return bool(re.fullmatch(r"[+-]?[\d.,'\s]+([eE][+-]?\d+)?", cell.text))


def _number(cell: Cell) -> Decimal:
    try:
        return number(cell.text, cell.comma)
    except ValueError as error:
        raise ScenarioError(f"cannot read this row: {error}", "Write times as plain numbers.", cell.where) from None


def _refuse_rounded(cells: Sequence[Cell]) -> None:
    for cell in cells:
        if _ROUNDED.fullmatch(cell.text) and _number(cell) >= _EPOCHS["s"]:
            remedy = "Use the original file, or save this column with the format 0."
            raise ScenarioError(f"a spreadsheet has rounded this time to {cell.text}", remedy, cell.where)


def _unit_of(numbers: Sequence[Decimal], cells: Sequence[Cell], trace: Format) -> str:
    lowest, highest = min(numbers), max(numbers)
    epoch = next((unit for unit, start in _EPOCHS.items() if start <= lowest and highest < 4 * start), None)
    if trace == "Mooncake":
        for value, cell in zip(numbers, cells, strict=True):
            if epoch == "s" or (epoch is None and value % 1):
                problem = f"Mooncake's times are whole milliseconds from the start, but {cell.text} looks like seconds"
                raise ScenarioError(problem, _NAME_THE_UNIT, cell.where)
        return epoch or "ms"
    if trace == "Azure" and _SPREADSHEET_DAYS[0] <= lowest and highest < _SPREADSHEET_DAYS[1]:
        if highest - lowest > _LONGEST_AZURE_DAYS or not any(value % 1 for value in numbers):
            problem = f"{cells[0].text} may be seconds, or a date that a spreadsheet has saved as days"
            raise ScenarioError(problem, _NAME_THE_UNIT, cells[0].where)
        return "days"
    return epoch or "s"


def _without_hours(cells: Sequence[Cell]) -> list[float]:
    """Read times that have lost their hours. The rows are in order, so a long step back begins the next hour."""
    times: list[float] = []
    hour_s = 0
    for cell in cells:
        minutes, seconds, tenths = map(int, re.findall(r"\d+", cell.text))
        within_s = 60 * minutes + seconds + tenths / 10
        if times and hour_s + within_s < times[-1] - _HOUR_S / 2:
            hour_s += _HOUR_S
        if times and hour_s + within_s < times[-1]:
            problem = f"a spreadsheet has cut the date and the hour off {cell.text}, and the rows are not in order"
            raise ScenarioError(problem, _SAVE_AGAIN, cell.where)
        times.append(hour_s + within_s)
    return times


def _iso_seconds(cell: Cell) -> float:
    try:
        moment = datetime.fromisoformat(cell.text.replace("/", "-"))
    except ValueError:
        raise _unreadable(cell) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _dated(cells: Sequence[Cell], later: Iterator[Cell]) -> list[float]:
    """Read dates in the one order of day, month and year that fits the whole column."""
    moments = [_moment(cell) for cell in cells]
    _refuse_lost_seconds(cells, moments)
    formats = list(_DATE_FORMATS)
    for cell, moment in zip(cells, moments, strict=True):
        formats = _fitting(formats, moment, cell)
    while doubted := _first_in_doubt(cells, moments, formats):
        following = next(later, None)
        if following is None:
            problem = f"in {doubted.text}, the day or the month may come first, and no row of the column settles it"
            raise ScenarioError(problem, _SAVE_AGAIN, doubted.where)
        formats = _settled(formats, following, later)
    return [datetime.combine(_date(each.day, formats[0]), each.clock).timestamp() for each in moments]


def _settled(formats: list[str], first: Cell, later: Iterator[Cell]) -> list[str]:
    """Read on until a row rules out one of the formats, or until the column ends."""
    cell: Cell | None = first
    while cell:
        fitting = _fitting(formats, _moment(cell), cell)
        if fitting != formats:
            return fitting
        cell = next(later, None)
    return formats


def _fitting(formats: Sequence[str], moment: _Moment, cell: Cell) -> list[str]:
    fitting = [each for each in formats if _fits(moment.day, each)]
    if not fitting:
        raise _unreadable(cell)
    return fitting


def _first_in_doubt(cells: Sequence[Cell], moments: Sequence[_Moment], formats: Sequence[str]) -> Cell | None:
    """Return the first cell whose distance from the first row depends on the format."""
    for cell, moment in zip(cells, moments, strict=True):
        distances = {_date(moment.day, each) - _date(moments[0].day, each) for each in formats}
        if len(distances) > 1:
            return cell
    return None


def _refuse_lost_seconds(cells: Sequence[Cell], moments: Sequence[_Moment]) -> None:
    if any(moment.has_seconds for moment in moments):
        return
    seen: set[_Moment] = set()
    for cell, moment in zip(cells, moments, strict=True):
        if moment in seen:
            problem = f"{cell.text} has no seconds, so the requests of each minute would arrive at once"
            raise ScenarioError(problem, _SAVE_AGAIN, cell.where)
        seen.add(moment)


def _moment(cell: Cell) -> _Moment:
    text = cell.text.lower()
    hours, minutes, seconds, fraction = clock.groups("") if (clock := _CLOCK.search(text)) else ("0", "0", "", "")
    hour = int(hours)
    if re.search(_AFTERNOON, text):
        hour = hour % 12 + 12
    elif re.search(_MORNING, text):
        hour %= 12
    zone = re.search(r"(?<=:\d\d)(?:[.,]\d+)? ?([+-]\d\d:?\d\d)$", text)
    before_zone = text[: zone.start(1)] if zone else text
    rest = re.sub(rf"{_AFTERNOON}|{_MORNING}|(?<![a-z])(t|z|utc|gmt)(?![a-z])", " ", _CLOCK.sub(" ", before_zone))
    try:
        own = time.fromisoformat(f"{hour:02}:{minutes:0>2}:{seconds:0>2}.{fraction or 0}{zone[1] if zone else 'Z'}")
    except ValueError:
        raise _unreadable(cell) from None
    day = " ".join(re.findall(r"\d+|[a-z]+", rest))
    if not (day or clock):
        raise _unreadable(cell)
    return _Moment(day, own, bool(seconds))


@functools.lru_cache(4096)
def _date(day: str, form: str) -> date:
    return datetime.strptime(day, form).date()


@functools.lru_cache(4096)
def _fits(day: str, form: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(_date(day, form))
    return False
