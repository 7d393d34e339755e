"""This module reads env files in the dialects of Compose and of `docker run`, and fills in Compose's variables.

A value may be a secret, so no error quotes one.
"""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.places import HERE, Place
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS, Unknown, Unknowns, plain

_MAX_NESTING = 40
_MAX_LENGTH = 1 << 20
_REFERENCE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{)", re.A)
_BRACED = re.compile(r"([A-Za-z_]\w*)(?:(:?)([-?+])(.*))?", re.A | re.S)
_BLANKS = re.compile(r"(?:\s|#.*)*")
_NAME = re.compile(r"(?:export[ \t]+)?([\w.\[\]-]*)[^\S\n]*(?:([=:])[^\S\n]*|$)", re.M)
_QUOTED = re.compile(r"""(["'])((?:\\.|(?!\1)[^\\])*)\1""", re.S)
_ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}


def interpolated(text: str, variables: Mapping[str, str], where: str, unknowns: Unknowns, depth: int = 0) -> str:
    """Fill in $NAME and ${NAME:-default}, as "Interpolation" in compose-spec says."""
    result, position = "", 0
    while found := _REFERENCE.search(text, position):
        result += text[position : found.start()]
        position = found.end()
        if found[0] == "$$":
            result += "$"
            continue
        inside = found[1]
        if not inside:
            end = _closing_brace(text, position)
            inside, position = text[position:end], end + 1
        parts = _BRACED.fullmatch(inside)
        if not parts or position > len(text) or depth > _MAX_NESTING:
            remedy = "Write ${NAME} or ${NAME:-default}. For a $ that the container's shell should see, write $$."
            raise ScenarioError("Compose cannot fill in this ${...}", remedy, where)
        name, colon, sign, operand = parts.groups()
        value = variables.get(name)
        is_set = bool(plain(value or "")) if colon else value is not None
        if sign == "?" and not is_set:
            problem = f"Compose needs a value for ${name}"
            raise ScenarioError(problem, f"Set it in .env, or add --var {name}=VALUE.", where)
        if (sign == "+" and is_set) or (sign == "-" and not is_set):
            result += interpolated(operand, variables, where, unknowns, depth + 1)
        elif value is not None:
            result += value
        elif sign != "+":
            result += unknowns.mark(Unknown(f"${name}", where, name), unset=True)
        if len(result) > _MAX_LENGTH:
            raise ScenarioError(f"this value grows past {_MAX_LENGTH:,} characters", "Shorten it.", where)
    return result + text[position:]


def _closing_brace(text: str, start: int) -> int:
    """Return the index of the brace that closes the one before `start`, or else the text's length."""
    depth = 1
    for index in range(start, len(text)):
        depth += (text[index] == "{") - (text[index] == "}")
        if not depth:
            return index
    return len(text)


def read_for_compose(file: Script, outer: Mapping[str, str], unknowns: Unknowns) -> dict[str, str]:
    """Read quotes, escapes, comments and variables, as "Env_file format" in compose-spec says.

    The variables of `outer` go before the file's own.
    """
    file = Script(file.name, file.text.replace("\r\n", "\n"), file.first_line)
    env: dict[str, str] = {}
    text, known = file.text, ChainMap(dict(outer), env)
    position = _after_blanks(text, 0)
    while position < len(text):
        where = file.where(position)
        if not (start := _NAME.match(text, position)):
            remedy = "Write NAME=VALUE, with no space or sign in the name. Start a comment with #."
            raise ScenarioError("Compose cannot read this line of an env file", remedy, where)
        name, position = start[1], start.end()
        if not start[2]:
            env |= {name: outer[name]} if name in outer else {}
        elif quoted := _QUOTED.match(text, position):
            position = quoted.end()
            if quoted[1] == "'":
                env[name] = quoted[2].replace("\\'", "'")
            else:
                unescaped = re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), quoted[2])
                env[name] = interpolated(unescaped, known, where, unknowns)
        elif text.startswith(("'", '"'), position):
            raise ScenarioError(f"the value of {name} has no closing quote", "Add it.", where)
        else:
            rest = text[position:].partition("\n")[0]
            position += len(rest)
            env[name] = interpolated(rest.partition(" #")[0].rstrip(), known, where, unknowns)
        position = _after_blanks(text, position)
    return env


def _after_blanks(text: str, position: int) -> int:
    found = _BLANKS.match(text, position)
    return found.end() if found else position


def read_literally(file: Script, outer: Mapping[str, str]) -> dict[str, str]:
    """Read a file as `docker run --env-file` does. Quotes, # and $ are part of a value."""
    env = {}
    for number, line in enumerate(file.text.split("\n"), file.first_line):
        name, equals, value = line.lstrip().removesuffix("\r").partition("=")
        if not (name or equals) or name.startswith("#"):
            continue
        if not name or " " in name or "\t" in name:
            remedy = "Write NAME=VALUE, with no `export` and no space before the =."
            raise ScenarioError("Docker cannot read this line of an env file", remedy, f"{file.name}:{number}")
        if equals or name in outer:
            env[name] = value if equals else outer[name]
    return env


def required_file(name: str, folder: Path, where: str, caller: Command | None, reading: Reading) -> Script | None:
    """Return an env file without which Docker starts nothing. It is None if only the real machine can have it."""
    place: Place = caller.place if caller else HERE
    if file := reading.read(plain(name), folder, place):
        return file
    spelt = reading.unknowns.spelt(name)
    if os.path.normpath(name) == os.devnull:
        return None
    is_written = caller is not None and os.path.basename(name) in caller.script.text[: caller.start]
    if MARKS.search(name) or place != HERE or is_written or where.rpartition(":")[0].endswith(".md"):
        reading.unchecked[f"the variables of {spelt} ({where}), which is not here"] = None
        return None
    raise ScenarioError(
        f"the env file {spelt} is not here", "Docker needs it. Put it there, or correct the path.", where
    )
