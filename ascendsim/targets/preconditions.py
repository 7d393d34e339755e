"""This module reads an op's TORCH_CHECKs from the target's own C++ source, so that a new op brings its own.

It turns a function into tuples, which `guest/ops/preconditions.py` evaluates. What it cannot read is `UNKNOWN`.

Statements: ("check", condition, text), ("let", name, value), ("if", condition, statements, statements),
("do", value), ("forget", names) and ("return", value).
Values: ("constant", value), ("name", name), ("operator", symbol, *values), ("method", name, owner, *values) and
("call", name, *values).
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from ascendsim.protocol.messages import Program
from ascendsim.targets.commits import USED

UNKNOWN = ("call", "")
_REGISTRATION = re.compile(r'ops\.impl\(\s*"(\w+)",[^;]*?&?\s*(?:\w+::)*(\w+)\s*\)\s*;')
_INCLUDE = re.compile(r'#include "(.+?)"')
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)
_CONSTANT = re.compile(r"(?m)^(?:static |inline )*const(?:expr)? [\w:]+ (\w+) = (-?\d+)[uUlL]*;")
_LITERALS = {"true": True, "false": False}


class NativeSource:
    """A native source is the file that binds the target's ops, with the headers that it includes."""

    def __init__(self, sources: Path | None) -> None:
        binding = sources and sources / "csrc" / "torch_binding.cpp"
        self._codes: dict[str, str] = {}
        self._entries: dict[str, str] = {}
        if sources and binding and binding.is_file():
            code = _code_of(binding)
            self._entries = dict(_REGISTRATION.findall(code))
            headers = [binding.parent / name for name in _INCLUDE.findall(code)]
            files = [file for file in (binding, *headers) if file.is_file() and _is_used(file, sources)]
            self._codes = {file.relative_to(sources).as_posix(): _code_of(file) for file in files}

    @property
    def ops(self) -> list[str]:
        return list(self._entries)

    def program_of(self, op: str) -> Program | None:
        """Return the op's function, and each function that it may call."""
        if op not in self._entries:
            return None
        functions: dict[str, tuple[list[str], list[Any]]] = {}
        constants: dict[str, Any] = {}
        waiting, seen = [self._entries[op]], set()
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            for path, definition in self._only_definition(name):
                reader = _Reader(path)
                functions[name] = _parameters(definition), reader.statements(_field(definition, "body"))
                constants = {key: int(value) for key, value in _CONSTANT.findall(self._codes[path])} | constants
                waiting += reader.called
        return Program(self._entries[op], functions, constants)

    def _only_definition(self, name: str) -> list[tuple[str, Node]]:
        """Return a function's file and definition. Of several with one name, we cannot tell which is called."""
        codes = {path: code for path, code in self._codes.items() if f" {name}(" in code or f"\n{name}(" in code}
        found = [(path, each) for path, code in codes.items() for each in definitions(code).get(name, ())]
        return found if len(found) == 1 else []


def _is_used(file: Path, sources: Path) -> bool:
    """Return whether an export of a commit has the file too. Otherwise it would have other checks than its checkout."""
    return bool(USED.fullmatch(os.path.relpath(file, sources)))


def _code_of(file: Path) -> str:
    """Return a file without its comments. Each line keeps its number."""
    return _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), file.read_text(errors="replace"))


@functools.lru_cache(64)
def definitions(code: str) -> dict[str, list[Node]]:
    """Return the functions of some C++ code, by their names."""
    found: dict[str, list[Node]] = {}
    waiting = [Parser(Language(tree_sitter_cpp.language())).parse(code.encode()).root_node]
    while waiting:
        node = waiting.pop()
        if node.type != "function_definition":
            waiting += node.named_children
        elif declarator := _first(node, "function_declarator"):
            found.setdefault(_text(_field(declarator, "declarator")), []).append(node)
    return found


def _parameters(definition: Node) -> list[str]:
    listed = _first(definition, "parameter_list")
    declarators = [each.child_by_field_name("declarator") for each in (listed.named_children if listed else ())]
    return [_text(each and _first(each, "identifier")) for each in declarators]


class _Reader:
    """This class turns the syntax tree of a C++ function into nested tuples."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._blanks: set[str] = set()  # Variables that start as a literal, and so may wait for a call's result.
        self.called: list[str] = []

    def statements(self, node: Node | None) -> list[Any]:
        if node is None:
            return []
        if node.type in ("compound_statement", "else_clause"):
            return [statement for part in node.named_children for statement in self.statements(part)]
        head = _field(node, "condition") if node.type == "if_statement" else node
        return [("forget", list(self._outputs(head))), *self._statement(node)]

    def _outputs(self, node: Node) -> Iterator[str]:
        """Yield each variable that a call or a lambda may write, through a pointer or a reference."""
        for each in _walk(node):
            if each.type == "pointer_expression" and _text(each).startswith("&"):
                yield from _names(each)
            elif each.type == "lambda_expression":
                yield from _changed(each)
            elif each.type == "call_expression" and _text(_field(each, "function")) != "TORCH_CHECK":
                yield from self._blanks.intersection(map(_text, _field(each, "arguments").named_children))

    def _statement(self, node: Node) -> list[Any]:
        parts = node.named_children
        match node.type:
            case "if_statement":
                condition = self._value(_field(node, "condition").child_by_field_name("value"))
                branches = (self.statements(node.child_by_field_name(name)) for name in ("consequence", "alternative"))
                return [("if", condition, *branches)]
            case "declaration":
                return [self._declared(each) for each in node.children_by_field_name("declarator")]
            case "return_statement":
                return [("return", self._value(parts[0] if parts else None))]
            case "expression_statement" if parts and parts[0].type == "call_expression":
                return self._call_statement(parts[0])
            case "expression_statement" if parts and _is_plain_assignment(parts[0]):
                return [("let", _text(_field(parts[0], "left")), self._value(_field(parts[0], "right")))]
        return _not_followed(node)

    def _declared(self, declarator: Node) -> tuple[Any, ...]:
        value = declarator.child_by_field_name("value")
        if value and value.type == "argument_list":  # Only a string is the same as its constructor's argument.
            is_string = declarator.parent and _text(declarator.parent.child_by_field_name("type")) == "std::string"
            value = value.named_children[0] if is_string and value.named_child_count == 1 else None
        name, start = _text(_first(declarator, "identifier")), self._value(value)
        is_const = declarator.parent and any(each.type == "type_qualifier" for each in declarator.parent.children)
        if start[0] == "constant" and not is_const:
            self._blanks.add(name)
        return "let", name, start

    def _call_statement(self, call: Node) -> list[Any]:
        function, arguments = _field(call, "function"), _field(call, "arguments").named_children
        if _text(function) == "TORCH_CHECK" and arguments and not call.has_error:
            condition = " ".join(_text(arguments[0]).split())
            text = f"`{condition}`, at {self._path}:{call.start_point.row + 1}"
            return [("check", self._value(arguments[0]), text)]
        if function.type == "field_expression":  # The method may change its object.
            return [("forget", _names(function))]
        return [("do", self._value(call))]

    def _value(self, node: Node | None) -> tuple[Any, ...]:
        if node is None or node.has_error:
            return UNKNOWN
        parts, text = node.named_children, _text(node)
        match node.type:
            case "number_literal":
                return _number(text)
            case "true" | "false":
                return "constant", _LITERALS[text]
            case "string_literal":
                return "constant", text[1:-1]
            case "identifier" | "qualified_identifier":
                return "name", text
            case "parenthesized_expression" | "pointer_expression" if not text.startswith("&"):
                return self._value(parts[0])
            case "binary_expression" | "unary_expression":
                return "operator", _text(_field(node, "operator")), *map(self._value, parts)
            case "conditional_expression":
                return "operator", "?", *map(self._value, parts)
            case "subscript_expression":
                return "operator", "[", self._value(parts[0]), *map(self._value, parts[1].named_children)
            case "call_expression":
                return self._call(_field(node, "function"), _field(node, "arguments").named_children)
        return UNKNOWN

    def _call(self, function: Node, arguments: list[Node]) -> tuple[Any, ...]:
        values = map(self._value, arguments)
        if function.type == "field_expression":
            return "method", _text(_field(function, "field")), self._value(_field(function, "argument")), *values
        self.called.append(_text(function))
        return "call", _text(function), *values


def _is_plain_assignment(node: Node) -> bool:
    if node.type != "assignment_expression":
        return False
    return _text(_field(node, "operator")) == "=" and _field(node, "left").type == "identifier"


def _not_followed(node: Node) -> list[Any]:
    """Return what may come of a loop, or of another statement that we do not read."""
    may_return = any(each.type in ("return_statement", "goto_statement") for each in _walk(node))
    return [("forget", _changed(node)), *([("if", UNKNOWN, [("return", UNKNOWN)], [])] if may_return else [])]


def _changed(node: Node) -> list[str]:
    changes = [each for each in _walk(node) if each.type in ("assignment_expression", "update_expression")]
    return [name for each in changes for name in _names(each.named_children[0])]


def _number(text: str) -> tuple[Any, ...]:
    if whole := re.fullmatch(r"(-?[1-9]\d*|0|0[xX][\da-fA-F]+)[uUlL]*", text):
        return "constant", int(whole[1], 0)
    fraction = re.fullmatch(r"(-?\d+\.\d*(?:e-?\d+)?)[fF]?", text)
    return ("constant", float(fraction[1])) if fraction else UNKNOWN


def _names(node: Node) -> list[str]:
    return [_text(each) for each in _walk(node) if each.type == "identifier"]


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.named_children:
        yield from _walk(child)


def _first(node: Node, kind: str) -> Node | None:
    return next((each for each in _walk(node) if each.type == kind), None)


def _field(node: Node, name: str) -> Node:
    return node.child_by_field_name(name) or node


def _text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""
