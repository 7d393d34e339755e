"""This module handles nAME=value in all its forms, and the builtins that declare variables."""

import re

from ascendsim.preflight.shell.expansion import Expander
from ascendsim.preflight.shell.lexing import tokens
from ascendsim.preflight.shell.unknowns import UnknownError, as_bash_has_them, plain

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[([^=]*)\])?(\+?)=(.*)", re.S | re.A)
DECLARERS = ("export", "local", "declare", "typeset", "readonly")
_ELEMENT = re.compile(r"\[(.*?)\]=(.*)", re.S)


def assign(raw: str, expander: Expander, *, local: bool = False) -> str:
    """Carry out an assignment, and return the variable's name."""
    parsed, shell = ASSIGNMENT.fullmatch(raw), expander.shell
    assert parsed
    name, subscript, appends, value = parsed.groups()
    old = shell.variables.get(name, {}) if appends else {}
    try:
        if value.startswith("(") and value.endswith(")"):
            elements = _elements(
                name, value[1:-1], expander, 1 + max((k for k in old if isinstance(k, int)), default=-1)
            )
            whole = True
        else:
            index = expander.index(name, subscript) if subscript else 0
            elements, whole = {index: old.get(index, "") + expander.string(value)}, False
    except UnknownError as error:
        elements, whole = {0: str(error)}, True
    if local:
        _hide(name, expander)
    if whole and not appends:
        shell.variables[name] = {}
    for key, element in elements.items():
        shell.set(name, element, key)
    return name


def _elements(name: str, text: str, expander: Expander, index: int) -> dict[int | str, str]:
    elements: dict[int | str, str] = {}
    for raw in (token.text for token in tokens(text) if token.text != "\n"):
        if keyed := _ELEMENT.fullmatch(raw):
            elements[key := expander.index(name, keyed[1])] = expander.string(keyed[2])
            index = key + 1 if isinstance(key, int) else index
            continue
        for word in expander.words(raw):  # an unset variable counts for nothing, and is lost here
            if as_bash_has_them([word]):
                elements[index], index = word, index + 1
    return elements


def declare(builtin: str, raws: list[str], expander: Expander) -> None:
    shell = expander.shell
    flags = "".join(raw for raw in raws if raw.startswith("-"))
    local = bool(shell.scopes) and builtin not in ("export", "readonly") and "g" not in flags
    for raw in (raw for raw in raws if not raw.startswith(("-", "+"))):
        expanded = [raw] if ASSIGNMENT.fullmatch(raw) else [plain(word) for word in expander.words(raw)]
        for word in expanded:
            name, equals, value = word.partition("=")
            if "A" in flags:
                shell.associative.add(name)
            if ASSIGNMENT.fullmatch(raw):
                name = assign(raw, expander, local=local)
            elif name.isidentifier():
                if local:
                    _hide(name, expander)
                if equals:
                    shell.set(name, value)
            if builtin == "export" or "x" in flags:
                (shell.exported.discard if "n" in flags else shell.exported.add)(name)


def _hide(name: str, expander: Expander) -> None:
    shell = expander.shell
    if name not in shell.scopes[-1]:
        shell.scopes[-1][name] = shell.variables.pop(name, None), name in shell.exported
