"""This module works out from a Triton kernel's source where it may store, and how its programs may run."""

import ast
import functools
import inspect
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

_ROW_BY_ROW = (
    "program_id num_programs arange load store zeros full zeros_like where minimum maximum abs floor ceil cdiv "
    "min max sum argmax cumsum gather range static_range to cast pointer_type constexpr dtype type element_ty value "
    "static_assert device_assert debug_barrier assume multiple_of max_contiguous primitive_bitwidth "
    "int1 int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
)


@functools.cache
def stored_through(function: Callable[..., Any]) -> frozenset[str]:
    """Return the parameters that a kernel may store through. A pointer that is passed to a helper counts too."""
    tree = _source(function)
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


@functools.cache
def only_copies(function: Callable[..., Any]) -> bool:
    """Return whether a kernel stores only values that it has loaded, and calls no helper."""
    nodes = [node for statement in _source(function).body for node in ast.walk(statement)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    stored = [call.args[1] for call in calls if _is_call(call, "store") and len(call.args) > 1]
    loads = [node for node in nodes if isinstance(node, ast.Assign) and _is_call(node.value, "load")]
    only_loaded = {target for load in loads for target in load.targets}
    written = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    copied = {node.id for node in written} - {node.id for node in written if node not in only_loaded}
    if not stored or any(isinstance(call.func, ast.Name) and call.func.id != "range" for call in calls):
        return False
    return all(_is_call(value, "load") or getattr(value, "id", None) in copied for value in stored)


def _is_call(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == name


@functools.cache
def has_one_dimension(function: Callable[..., Any]) -> bool:
    """Return whether a kernel's blocks have one dimension, so that each program can have a row."""
    nodes = [node for statement in _source(function).body for node in ast.walk(statement)]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return attributes.issubset(_ROW_BY_ROW.split()) and not any(isinstance(node, ast.Subscript) for node in nodes)


def _source(function: Callable[..., Any]) -> ast.FunctionDef:
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _names(node: ast.AST) -> Iterator[str]:
    """Yield the names that a value is made of. A loaded value is data, so its pointer does not count."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not _is_call(node, "load"):
        for child in ast.iter_child_nodes(node):
            yield from _names(child)
