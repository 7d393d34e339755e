"""This module handles NAME=value in all its forms, and the builtins that declare variables."""

import itertools
import re

from ascendsim.preflight.reading.shell.characters import mended, stray_slip
from ascendsim.preflight.reading.shell.expansion import Expander
from ascendsim.preflight.reading.shell.files import STRAY
from ascendsim.preflight.reading.shell.lexing import tokens
from ascendsim.preflight.reading.shell.mistakes import NO_SPACES
from ascendsim.preflight.reading.shell.programs import mentions_service
from ascendsim.preflight.reading.shell.slips import CommandCut, Harm, Slip, VariableLost
from ascendsim.preflight.reading.shell.state import Shell
from ascendsim.preflight.reading.shell.unknowns import UnknownError, as_bash_has_them, is_unknown, plain

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[([^=]*)\])?(\+?)=(.*)", re.S | re.A)
DECLARERS = ("export", "local", "declare", "typeset", "readonly")
_NAME = re.compile(r"[A-Za-z_]\w*", re.A)
_ELEMENT = re.compile(r"\[(.*?)\]=(.*)", re.S)


def assign(raw: str, expander: Expander, *, local: bool = False) -> str:
    """Carry out an assignment, and return the variable's name."""
    shell = expander.shell
    parsed = ASSIGNMENT.fullmatch(raw)
    assert parsed
    name, subscript, appends, value = parsed.groups()
    old = shell.variables.get(name, {}) if appends else {}
    if value.startswith("(") and value.endswith(")\r"):
        value = value.replace("\r", "")
        shell.slip(
            stray_slip("\r", f"the array {name}", "bash makes one string of it", shell.where, "to later servers")
        )
    try:
        if value.startswith("(") and value.endswith(")"):
            last_index = max((key for key in old if isinstance(key, int)), default=-1)
            elements = _elements(name, value[1:-1], expander, last_index + 1)
            whole = True
        else:
            index = expander.index(name, subscript) if subscript else 0
            elements = {index: old.get(index, "") + expander.string(value)}
            whole = False
    except UnknownError as error:
        elements = {0: str(error)}
        whole = True
    if name in shell.readonly:
        _refuse_change(name, elements, shell)
        return name
    if local:
        _hide(name, expander)
    if whole and not appends:
        shell.variables[name] = {}
    for key, element in elements.items():
        shell.set(name, element, key)
    return name


def _refuse_change(name: str, elements: dict[int | str, str], shell: Shell) -> None:
    """Record the slip of an assignment to a read-only variable."""
    harm: Harm = "none" if elements == shell.variables.get(name) else "to later servers"
    details = VariableLost(f"{name} is read-only", "this assignment fails, and it keeps its value")
    shell.slip(Slip(details, shell.where, "Set it only once, or leave `readonly` out.", harm), fails=True)


def _elements(name: str, text: str, expander: Expander, index: int) -> dict[int | str, str]:
    """Return the elements of `name=(text)`. Those without a key count from `index`."""
    elements: dict[int | str, str] = {}
    for raw in (token.text for token in tokens(text) if token.text != "\n"):
        if keyed := _ELEMENT.fullmatch(raw):
            element = expander.string(keyed[2])
            key = expander.index(name, keyed[1])
            elements[key] = element
            if isinstance(key, int):
                index = key + 1
            continue
        for word in expander.words(raw):
            if as_bash_has_them([word]):  # An unset variable gives no element.
                elements[index] = word
                index += 1
    return elements


def declare(builtin: str, raws: list[str], expander: Expander) -> int:
    """Run `export`, `local` or their like, and return its status."""
    shell = expander.shell
    options = list(itertools.takewhile(lambda raw: raw.startswith(("-", "+")), raws))
    flags = "".join(each for each in options if each[0] == "-")
    operands = raws[len(options) :]
    if {"f", "F", "p"} & {*flags}:  # These concern functions, or only print.
        return 0
    if builtin == "local" and not shell.scopes:
        details = VariableLost("`local` stands outside a function", "bash sets nothing")
        shell.slip(Slip(details, shell.where, "Leave `local` out.", "to later servers"), fails=True)
        return 1
    if builtin != "export" and (unmodelled := sorted({*"inlu"} & {*flags})):
        shell.reading.notes[f"{shell.where}: {builtin} -{unmodelled[0]} is read as a plain assignment."] = None
    local = bool(shell.scopes) and builtin not in ("export", "readonly") and "g" not in flags
    exports = builtin == "export" or "x" in flags
    above = ""
    status = 0
    for raw in operands:
        words = [raw] if ASSIGNMENT.fullmatch(raw) else as_bash_has_them(expander.words(raw))
        for word in words:
            name = _declared(word, raw, above, expander, local=local, associative="A" in flags)
            above = word
            if name is None and not is_unknown(word):
                status = 1
            if name and exports and "n" in flags:
                shell.exported.discard(name)
            elif name and exports:
                shell.exported.add(name)
            is_local = any(name in scope for scope in shell.scopes)
            if name and (builtin == "readonly" or "r" in flags) and not is_local:
                shell.readonly.add(name)
    if mentions_service(" ".join(raw for raw in operands if not ASSIGNMENT.fullmatch(raw))):
        cut = CommandCut(f"the server's command is a part of this `{builtin}`", "it does not start")
        shell.slip(Slip(cut, shell.where, "Remove the backslash at the end of this line.", "certain"))
    return status


def _declared(word: str, raw: str, above: str, expander: Expander, *, local: bool, associative: bool) -> str | None:
    """Declare the variable of one word, and return its name. `above` is the word before it."""
    shell = expander.shell
    name, equals, value = plain(word).partition("=")
    if associative:
        shell.associative.add(name)
    if ASSIGNMENT.fullmatch(raw):
        return assign(raw, expander, local=local)
    if is_unknown(name):
        shell.lacks_variables = True
        note = f"{shell.where}: the variables that this line sets cannot be known, and were left out."
        shell.reading.notes[note] = None
        return None
    if not _NAME.fullmatch(name):
        shell.slip(_no_name(plain(word), above, shell), fails=True)
        return None
    if not equals and re.fullmatch(r"\w+=", above) and name not in shell.variables and not name.isupper():
        details = VariableLost(f"a space follows the = of {above[:-1]}", "its value is empty")
        shell.slip(Slip(details, shell.where, NO_SPACES, "to later servers"))
    if local:
        _hide(name, expander)
    if equals:
        shell.set(name, value)
    return name


def _no_name(word: str, above: str, shell: Shell) -> Slip:
    """Return the slip of a word that stands where a variable's name must."""
    variable = re.match(r"[A-Za-z_]\w*", above, re.A)
    if stray := STRAY.search(word.partition("=")[0]):
        harm: Harm = "to later servers" if mended(word).strip() else "none"
        return stray_slip(stray[0], "a variable's name", "bash refuses that variable", shell.where, harm)
    if variable and word.startswith("=") and variable[0] == above:
        details = VariableLost(f"a space stands before the = of {above}", f"bash refuses it, and {above} is not set")
    elif variable and "=" in above and "=" not in word:
        details = VariableLost(f"a space stands in the assignment to {variable[0]}", "its value ends there")
    else:
        details = VariableLost("this line has a word that is no variable's name", "bash refuses it")
    # One line gives one finding, although each further word is refused too.
    return Slip(details, shell.where, NO_SPACES, "to later servers", key=f"{shell.where} declares")


def _hide(name: str, expander: Expander) -> None:
    """Make a variable local. Its outer value is saved until the function returns."""
    shell = expander.shell
    if name not in shell.scopes[-1]:
        shell.scopes[-1][name] = shell.variables.pop(name, None), name in shell.exported
