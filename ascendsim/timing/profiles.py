"""This module reads the kernels out of what the Ascend profiler writes."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from ascendsim.errors import AscendsimError
from ascendsim.files.text_files import number, read_rows, text_lines
from ascendsim.report.idle import Kernel

_COLUMNS = {
    "the start time": ("starttimeus", "taskstarttimeus"),
    "the duration": ("durationus", "taskdurationus"),
    "the name": ("name", "opname"),
    "the device": ("deviceid",),
}
_REMEDY = "Name the profiler's folder, or its kernel_details.csv, op_summary*.csv or trace_view.json."
# The hardware's lanes also hold waits, notifications and copies, which kernel_details.csv leaves out.
_KERNEL_TYPES = re.compile(r"AI_?(CORE|CPU|V|C$)|MIX_|DSA|DVPP|FFTS_PLUS")


def read_profile(path: Path) -> list[Kernel]:
    """Return the kernels of one device, sorted by start time."""
    kernels: list[Kernel] = []
    for file in _files(path) if path.is_dir() else [path]:
        first = next((line.lstrip() for line in text_lines(file) if line.strip()), "")
        kernels += _from_trace(file) if first.startswith(("[", "{")) else _from_table(file)
    if not kernels:
        raise AscendsimError("it holds no kernel", "Record with the NPU activity on.", str(path))
    kernels.sort(key=lambda kernel: kernel.start_ns)
    return kernels


def _files(folder: Path) -> list[Path]:
    for pattern in ("kernel_details.csv", "op_summary*.csv", "trace_view.json"):
        files = sorted(folder.rglob(pattern))
        # One export may be cut into slices, which share a folder and a time stamp.
        if len({(file.parent, re.sub(r"_slice_\d+", "", file.name)) for file in files}) > 1:
            raise AscendsimError("it holds several profiles", f"Name one, such as {files[0]}.", str(folder))
        if files:
            return files
    raise AscendsimError("it holds no profile", _REMEDY, str(folder))


def _from_table(file: Path) -> Iterator[Kernel]:
    only_device = None
    for line, (start, duration, name, device), comma in read_rows(file, _COLUMNS, _REMEDY, ["the device"]):
        if device.isdecimal() and device != (only_device := only_device or device):
            problem = f"it holds the devices {only_device} and {device}"
            raise AscendsimError(problem, "Keep the rows of one device.", f"{file}:{line}")
        try:
            start_us, duration_us = number(start, comma), number(duration, comma)
            if duration_us < 0:
                raise ValueError(f"the duration {duration} is negative")
            if start_us.as_tuple().exponent > 0:  # type: ignore[operator]
                raise ValueError(f"the start time {start} has lost its digits, as in a spreadsheet")
        except ValueError as error:
            raise AscendsimError(str(error), "Use the file as the profiler wrote it.", f"{file}:{line}") from None
        yield Kernel(int(start_us * 1000), int((start_us + duration_us) * 1000), name)


def _from_trace(file: Path) -> list[Kernel]:
    text = "".join(text_lines(file)).rstrip(" \t\n,\x1a")
    if text.lstrip().startswith("[") and not text.endswith("]"):  # The format lets a writer leave this out.
        text += "]"
    try:
        data = json.loads(text, parse_float=Decimal)
        records: list[dict[str, Any]] = data["traceEvents"] if isinstance(data, dict) else data
        names = {str(each["pid"]): each["args"]["name"] for each in records if each.get("name") == "process_name"}
        kernels = []
        for record in (each for each in records if each.get("ph") == "X"):
            process, name = names.get(str(record["pid"]), ""), str(record["name"])
            on_cores = process == "Ascend Hardware" and _KERNEL_TYPES.search(
                str(record.get("args", {}).get("Task Type"))
            )
            if on_cores or (process in ("HCCL", "Communication") and name.startswith("hcom")):
                start_us = number(str(record["ts"]).strip())
                kernels.append(
                    Kernel(int(start_us * 1000), round((start_us + number(str(record["dur"]))) * 1000), name)
                )
    except json.JSONDecodeError as error:
        raise AscendsimError(f"this is not valid JSON: {error.msg}", _REMEDY, f"{file}:{error.lineno}") from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise AscendsimError(f"this is no trace of the Ascend profiler ({error!r})", _REMEDY, str(file)) from None
    return kernels
