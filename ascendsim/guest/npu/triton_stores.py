"""Works out from a Triton kernel's source which of its parameters it may store through."""

import ast
import functools
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any


@functools.cache
def stored_through(function: Callable[..., Any]) -> frozenset[str]:
    """It errs toward too many: a pointer that is handed to a helper counts."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    sources: dict[str, set[str]] = defaultdict(set)
    pending: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name in _names(target):
                    sources[name].update(_names(node.value))
        elif isinstance(node, ast.Call):
            operands = [*node.args, *(keyword.value for keyword in node.keywords)]
            if isinstance(node.func, ast.Name):
                pending += [name for operand in operands for name in _names(operand)]
            elif isinstance(node.func, ast.Attribute) and node.func.attr.startswith(("store", "atomic_")):
                pending += [name for operand in operands[:1] for name in _names(operand)]
    found: set[str] = set()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += sources[name]
    return frozenset(found)


def _names(node: ast.AST) -> Iterator[str]:
    """What a value is made of. A loaded value is data, and no longer its pointer."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "load"):
        for child in ast.iter_child_nodes(node):
            yield from _names(child)
