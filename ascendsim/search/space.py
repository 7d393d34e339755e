"""This module puts the space together: the listed values, a target's connectors, and the settings that it declares."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ascendsim.errors import TargetError
from ascendsim.matrix.cells import spelt
from ascendsim.matrix.registry import Registered
from ascendsim.scenario.set_aside import part_needing
from ascendsim.search import declared
from ascendsim.search.values import Kinds, Value, connector_values, kinds_of
from ascendsim.sim.backend import registered_connectors
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.targets.target import Target

# Such a setting needs a peer, a file or a tool that a cell does not have. Or it only decides what is logged.
_LEFT_OUT = re.compile(
    r"(^|[-_.])(ranks?|ports?|nnodes|addr(ess)?|host|local|timeouts?|seed|log(ging|s)?|path|dir|debug|profiler?|trac\w+"
    r"|ray|dump|backend|model|dp|numa|role|ip)($|[-_.])|data-parallel|-parallel-size|hidden-states",
    re.I,
)
_NEEDS = {
    "speculative-config": {"drafts": ["mtp", "mtp-1", "eagle3", "ngram", "dspark", "dspark-model", "dflash"]},
    "eplb-config": {"moe": ["eplb-v2"]},
}


def space_of(targets: Sequence[Target], servers: ServerPool) -> Kinds:
    """Return the kinds of the first target. The connectors of the others count too, because one may have gone."""
    connectors: dict[str, Value] = {}
    for target in targets:
        try:
            registered = [Registered(*entry) for entry in registered_connectors(target, servers, "A3", "package")]
        except TargetError:  # The cells then show where its import fails.
            continue
        connectors = dict(connector_values(target, registered)) | connectors
    return kinds_of(connectors) | declared_kinds(targets[0])


def declared_kinds(target: Target) -> Kinds:
    """Return a kind for each setting that the target declares, with the values that its declaration suggests."""
    kinds: Kinds = {}
    for kind, value, fields in _settings(target):
        if not _LEFT_OUT.search(kind.partition(".")[2]) and " " not in spelt(value):
            kinds.setdefault(kind, {"usual": Value()})[spelt(value)] = Value(is_declared=True, **fields)
    return kinds


def _settings(target: Target) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    for path, value in _each(declared.flags(target)):
        if not part_needing(f"--{path}"):
            needs = _NEEDS.get(path.partition(".")[0], {})
            yield f"flag.{path}", value, {"args": _nested(path, value), "needs": needs}
    for path, value in _each(declared.keys(target)):
        yield f"config{path}", value, {"args": _nested(f"additional-config{path}", value)}
    for name, value in _each(declared.variables(target)):
        if not part_needing(name):
            yield f"env.{name}", value, {"env": {name: value}}
    for file, key, values in declared.connector_keys(target):
        yield from (
            (f"extra.{key}", value, {"extra": {key: value}, "needs": {"connector": [file]}}) for value in values
        )


def _each(settings: declared.Settings) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, values in settings for value in values)


def _nested(path: str, value: Any) -> dict[str, Any]:
    first, _, rest = path.partition(".")
    return {first: _nested(rest, value) if rest else value}
