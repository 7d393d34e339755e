"""This program writes a file with each native name in the target's source that has no stand-in.

It runs as a simulated process, so it asks the very stand-ins that a run would get.
"""

import ast
import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ascendsim.guest.instrument.placeholders import Placeholder, StandIn
from ascendsim.guest.instrument.unsupported import Bundle
from ascendsim.guest.ops import c_ascend
from ascendsim.guest.ops.native import NativeOp

_ALIASES = {"vllm.triton_utils.tl": "triton.language", "vllm.triton_utils.triton": "triton"}
_WITHIN_TORCH = ("torch.npu.", "torch.ops.npu.", "torch.ops._C_ascend.", "torch.ops.atb.")


def _imports(tree: ast.AST) -> dict[str, str]:
    """Return the full name behind each name that a file imports."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for each in node.names:
                first = each.name.partition(".")[0]
                found[each.asname or first] = each.name if each.asname else first
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    return {alias: _ALIASES.get(name, name) for alias, name in found.items()}


def _calls(file: Path) -> Iterator[tuple[str, int]]:
    """Yield the full name and the line of each imported thing that a file calls, and of each op that it names."""
    tree = ast.parse(file.read_bytes())
    imports = _imports(tree)
    for node in ast.walk(tree):
        named = _called(node) if isinstance(node, ast.Call) else node
        if isinstance(named, ast.Attribute | ast.Name):
            first, *rest = ast.unparse(named).split(".")
            name = ".".join([imports.get(first, ""), *rest])
            is_op = name.startswith("torch.ops.") and name.count(".") == 3
            if first in imports and all(map(str.isidentifier, rest)) and (named is not node or is_op):
                yield name, named.lineno


def _called(call: ast.Call) -> ast.expr:
    """Return what a call calls. The target asks for an op that a build may lack with `getattr`."""
    match call:
        case ast.Call(func=ast.Name("getattr"), args=[owner, ast.Constant(str(name)), *_]):
            return ast.copy_location(ast.Attribute(owner, name), call)
    return call.func


def _is_native(name: str) -> bool:
    package = name.partition(".")[0]
    if package not in sys.modules and not importlib.util.find_spec(package):
        return True
    return isinstance(sys.modules.get(package), StandIn) or name.startswith(_WITHIN_TORCH)


def _has_stand_in(name: str) -> bool:
    first, *rest = name.split(".")
    try:
        found: Any = importlib.import_module(first)
    except ImportError:
        return False
    for part in rest:
        if isinstance(found, NativeOp):  # The rest is an overload.
            break
        is_lacking = isinstance(found, Bundle) and part not in vars(found)
        if is_lacking or (found := getattr(found, part, None)) is None:
            return False
    if name.startswith("torch.ops._C_ascend.") and isinstance(found, NativeOp):
        return c_ascend.has_shapes(rest[2])
    return found.has_shapes if isinstance(found, NativeOp) else not isinstance(found, Placeholder)


def main() -> None:
    folder = Path(importlib.import_module("vllm_ascend").__path__[0])
    places: dict[str, str] = {}
    for file in sorted(folder.rglob("*.py")):
        for name, line in _calls(file):
            places.setdefault(name, f"{file.relative_to(folder.parent)}:{line}")
    native = {name: where for name, where in sorted(places.items()) if _is_native(name)}
    lacking = {name: where for name, where in native.items() if not _has_stand_in(name)}
    Path(sys.argv[1]).write_text(json.dumps({"names": len(native), "lacking": lacking}))


if __name__ == "__main__":
    main()
