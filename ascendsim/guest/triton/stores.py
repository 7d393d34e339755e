"""This module works out from a Triton kernel's source where and when it may store."""

import ast
import functools
import inspect
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

_ELEMENTWISE = ("program_id", "arange", "zeros", "load", "cast", "pointer_type", "to", "where")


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
def only_stored_through(function: Callable[..., Any]) -> frozenset[str]:
    """Return the names that a kernel uses only as the base of a store's address."""
    nodes = list(ast.walk(_source(function)))
    stores = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "store"]
    bases = Counter(name for node in stores for address in node.args[:1] for name in _names(address))
    uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    return frozenset(name for name in bases if bases[name] == uses[name])


@functools.cache
def is_flat(function: Callable[..., Any]) -> bool:
    """Return whether a kernel works on one dimension, element by element, and stores only in its last statement.

    Many programs of such a kernel can run at once, each in one row of its blocks.
    """
    body = _source(function).body
    nodes = [node for statement in body for node in ast.walk(statement)]
    called = [getattr(node.func, "attr", "") for node in nodes if isinstance(node, ast.Call)]
    ends_with_store = isinstance(body[-1], ast.Expr) and ast.unparse(body[-1]).startswith("tl.store(")
    is_straight = not any(isinstance(node, ast.For | ast.While | ast.Subscript) for node in nodes)
    return ends_with_store and is_straight and [name for name in called if name not in _ELEMENTWISE] == ["store"]


@functools.cache
def may_return_early(function: Callable[..., Any]) -> bool:
    return any(isinstance(node, ast.Return) for node in ast.walk(_source(function)))


def _source(function: Callable[..., Any]) -> ast.FunctionDef:
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _names(node: ast.AST) -> Iterator[str]:
    """Yield the names that a value is made of. A loaded value is data, so its pointer does not count."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "load"):
        for child in ast.iter_child_nodes(node):
            yield from _names(child)
