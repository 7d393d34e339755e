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
    sources = {where: _excerpt(where, roots) for where in named if where and _PLACE.fullmatch(where)}
    return replace(finding, sources={where: text for where, text in sources.items() if text})


def _excerpt(where: str, roots: Sequence[Path]) -> str:
    name, _, number = where.rpartition(":")
    is_inside = not name.startswith("/") and ".." not in name
    file = next((root / name for root in roots if is_inside and (root / name).is_file()), None)
    lines = dict(enumerate(file.read_text(errors="replace").split("\n"), 1)) if file else {}
    own = int(number)
    shown = {each: lines[each].expandtabs() for each in range(own - _AROUND, own + _AROUND + 1) if each in lines}
    indent = min((len(text) - len(text.lstrip()) for text in shown.values() if text.strip()), default=0)
    rows = (
        f"{'>' if each == own else ' '}{each:5} | {text[indent:][:_WIDTH]}".rstrip() for each, text in shown.items()
    )
    return "\n".join(rows) if own in shown else ""
