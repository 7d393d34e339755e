"""This module compares one deployment on two releases."""

import re
from collections.abc import Iterator, Mapping

from ascendsim.preflight.planning.building import Plan
from ascendsim.report.check import Against, CheckReport, Dropped
from ascendsim.targets.target import Target

_WITH_KEYS = (
    "additional-config",
    "compilation-config",
    "speculative-config",
    "kv-transfer-config",
    "ec-transfer-config",
)
_WORD = re.compile(rb"[A-Za-z_]\w*")


def against(other: CheckReport, plan: Plan, own_target: Target, other_target: Target) -> Against:
    """Return the other release's result, and the settings that only the older of the two reads."""
    older, newer = sorted((other_target, own_target), key=lambda each: each.vllm_version)
    settings = {(kind, name): where for kind, name, where in reversed([*_settings(plan)])}
    names = {name.lstrip("-").replace("-", "_") for _, name in settings}
    gone = _named_in(older, names) - _named_in(newer, names)
    dropped = [
        Dropped(kind, name, where, newer.name)
        for (kind, name), where in sorted(settings.items())
        if name.lstrip("-").replace("-", "_") in gone
    ]
    return Against(other.target, other.verdict, other.findings, other.unsupported, other.capacity, dropped)


def _settings(plan: Plan) -> Iterator[tuple[str, str, str]]:
    """Yield the kind, the name and the line of each flag, JSON key and variable that a server is given."""
    for served in plan.servers.values():
        for flag, value in served.args.items():
            yield "flag", f"--{flag}", served.where(flag)
            if flag in _WITH_KEYS:
                for key in _keys(value):
                    yield "key", key, served.where(flag, key)
        for name in served.env:
            yield "variable", name, served.where("", name)


def _keys(value: object) -> Iterator[str]:
    """Yield the keys of a JSON value, at any depth."""
    if isinstance(value, Mapping):
        yield from value
        for inner in value.values():
            yield from _keys(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner)


def _named_in(target: Target, names: set[str]) -> set[str]:
    """Return the names that are in the target's source, outside its comments. A name that is not there is not read."""
    wanted = {name.encode() for name in names}
    found: set[bytes] = set()
    for tree in (target.vllm, target.ascend):
        for file in tree.folder.rglob("*.py"):
            code = re.sub(rb"(?m)^\s*#.*", b"", file.read_bytes())
            found |= wanted.intersection(_WORD.findall(code))
    return {name.decode() for name in found}
