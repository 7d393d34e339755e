"""This module gives a finding the target's source around each line that it names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ascendsim.findings import Finding
from ascendsim.launch.setup import Setup

_AROUND, _WIDTH = 2, 160
_PLACE = re.compile(r"[\w/.-]+\.py:\d+")


def with_sources(finding: Finding, setup: Setup) -> Finding:
    roots = [setup.target.ascend.root, setup.target.vllm.root]
    roots += [Path(setup.mocks.user_packages[name]) for name in setup.mocks.connector_packages]
    if setup.proxy_script and not setup.scenario.proxy_script:
        roots.append(setup.proxy_script.parent)
    named = [finding.where, *_PLACE.findall(finding.message), *(each.where for each in finding.story)]
    files = {where: _lines(where, roots) for where in (*named, *finding.stack) if where and _PLACE.fullmatch(where)}
    numbers = {where: own for where, lines in files.items() if (own := int(where.rpartition(":")[2])) in lines}
    sources = {where: _excerpt(files[where], own) for where, own in numbers.items() if where in named}
    functions = {where: name for where, own in numbers.items() if (name := _function(files[where], own))}
    return replace(finding, sources=sources, functions=functions)


def _lines(where: str, roots: Sequence[Path]) -> dict[int, str]:
    name = where.rpartition(":")[0]
    is_inside = not name.startswith("/") and ".." not in name
    file = next((root / name for root in roots if is_inside and (root / name).is_file()), None)
    return dict(enumerate(file.read_text(errors="replace").expandtabs().split("\n"), 1)) if file else {}


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _function(lines: dict[int, str], own: int) -> str | None:
    """Return the name of the innermost function around a line."""
    deepest = _indent(lines[own]) + 1
    for text in (lines[each] for each in range(own, 0, -1)):
        if _indent(text) < deepest and re.match(r"\s*\w", text):
            if found := re.match(r"\s*(?:async )?def (\w+)", text):
                return found[1]
            deepest = _indent(text)
    return None


def _excerpt(lines: dict[int, str], own: int) -> str:
    shown = {each: lines[each] for each in range(own - _AROUND, own + _AROUND + 1) if each in lines}
    indent = min((_indent(text) for text in shown.values() if text.strip()), default=0)
    return "\n".join(
        f"{'>' if each == own else ' '}{each:5} | {text[indent:][:_WIDTH]}".rstrip() for each, text in shown.items()
    )
