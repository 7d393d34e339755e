"""This module collects the lines that a run has reached, and writes them for Codecov and for editors."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ascendsim.replay.options import Options
from ascendsim.search.branches import RAN, Reach, Source

Hits = dict[int, int]  # Each statement's line has a 1 if it ran, and a 0 otherwise.


@contextlib.contextmanager
def recording(options: Options, scratch: Path) -> Iterator[tuple[Options, dict[str, bytes]]]:
    """Yield options for runs whose lines are recorded, and a mapping that has those records after the block."""
    reach: dict[str, bytes] = {}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        yield replace(options, watch=replace(options.watch, coverage="package", reached=folder)), reach
        reach.update({unquote(each.name): each.read_bytes() for each in Path(folder).glob("*.py")})


def coverage_text(reach: Reach, source: Source, file: Path) -> str:
    """Return the coverage of the statements in functions: as Cobertura for a .xml file, and otherwise as LCOV."""
    files = {name: hits for name in source.texts if (hits := _hits(name, reach.get(name, b""), source))}
    return _cobertura(files) if file.suffix.lower() == ".xml" else _lcov(files)


def _hits(file: str, record: bytes, source: Source) -> Hits:
    lines = sorted(line for branch in source.branches(file) for line in branch.lines)
    return {line: int(line < len(record) and record[line] == RAN) for line in lines}


def _lcov(files: dict[str, Hits]) -> str:
    lines = []
    for name, hits in files.items():
        lines += ["TN:", f"SF:{name}", *(f"DA:{line},{count}" for line, count in hits.items())]
        lines += [f"LF:{len(hits)}", f"LH:{sum(hits.values())}", "end_of_record"]
    return "".join(f"{line}\n" for line in lines)


def _cobertura(files: dict[str, Hits]) -> str:
    def rates(covered: int, valid: int) -> dict[str, str]:
        return {"line-rate": f"{covered / max(1, valid):.4f}", "branch-rate": "0", "complexity": "0"}

    covered, valid = sum(sum(hits.values()) for hits in files.values()), sum(map(len, files.values()))
    totals = {"lines-covered": str(covered), "lines-valid": str(valid), "branches-covered": "0", "branches-valid": "0"}
    root = Element("coverage", rates(covered, valid) | totals | {"version": "ascendsim", "timestamp": "0"})
    package = SubElement(SubElement(root, "packages"), "package", rates(covered, valid) | {"name": "vllm_ascend"})
    classes = SubElement(package, "classes")
    for name, hits in files.items():
        own = SubElement(classes, "class", rates(sum(hits.values()), len(hits)) | {"name": name, "filename": name})
        SubElement(own, "methods")
        listed = SubElement(own, "lines")
        for line, count in hits.items():
            SubElement(listed, "line", number=str(line), hits=str(count))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=True) + "\n"
