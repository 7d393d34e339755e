"""Editors and web pages leave characters in a script that bash takes for letters. This module finds them."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ascendsim.preflight.reading.shell.files import STRAY, Script
from ascendsim.preflight.reading.shell.programs import is_server_variable
from ascendsim.preflight.reading.shell.slips import Harm, Slip, StrayCharacter
from ascendsim.preflight.reading.shell.state import Command, Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS, plain

_SPACES = "\xa0\u2002\u2003\u2009\u202f\u3000"
_INVISIBLE = "\r\ufeff\u200b\u200c\u200d\u2060"
_MENDED = str.maketrans(_SPACES, " " * len(_SPACES), _INVISIBLE)
_CONVERT = "Save the file with LF line ends and without a byte order mark, as `dos2unix` does."
_KINDS = (
    ("\r", "a carriage return, from a CRLF line end", _CONVERT),
    ("\ufeff", "a byte order mark", _CONVERT),
    (_INVISIBLE, "an invisible character", "Type this line again."),
    (_SPACES, "a no-break or full-width space", "Type a plain space instead."),
    (" \t", "an escaped space", "Remove the space after the backslash."),
    ("\u2018\u2019\u201c\u201d", "a curly quote", "Type \" or ' instead."),
    ("\u2013\u2014\u2212", "a typographic dash", "Type -- or - instead."),
)
_PROSE = re.compile(r"[\u3040-\u9fff]|\{[{%]")  # Chinese names and chat templates may hold any punctuation.
_NUMBER = re.compile(r"-?\d+(\.\d+)?[kKmM]?\r")


def mended(text: str) -> str:
    """Return the text with plain spaces, and without invisible characters."""
    return text.translate(_MENDED)


def stray_slip(character: str, subject: str, effect: str, where: str, harm: Harm) -> Slip:
    """Return the slip of one character. One conversion mends all the line ends of a file, so they count as one."""
    full_width = f"the full-width sign {character}", "Type it again with an English keyboard layout."
    name, remedy = next(((name, remedy) for kind, name, remedy in _KINDS if character in kind), full_width)
    key = saving_key(where) if remedy == _CONVERT else f"{where.partition(':')[0]} {name} {harm == 'none'}"
    return Slip(StrayCharacter(f"{subject} has {name}", effect), where, remedy, harm, key=key)


def saving_key(where: str) -> str:
    """Return the key that groups all the slips that come from how one file is saved."""
    return f"how {re.sub(r'(:[0-9]+)+$', '', where)} is saved"


def slips_of_saving(script: Script, *, executed: bool) -> Iterator[Slip]:
    """List what is wrong with a file as a whole. `executed` says that it is started by its name, without `bash`."""
    where, text = script.where(0), script.text
    if script.encoding != "utf-8":
        details = StrayCharacter(f"the file is saved as {script.encoding.upper()}", "bash cannot read it")
        yield Slip(details, where, "Save it as UTF-8, with LF line ends.", "certain")
    elif "\r" in text and "\n" not in text:
        details = StrayCharacter("each line ends with a carriage return alone", "bash sees only one line")
        yield Slip(details, where, "Save the file with LF line ends.", "certain")
    elif re.match(r"#!\s*(\S*/env +)?\S+\r\n", text):
        effect = "the system finds no interpreter for it. Only `bash FILE` starts it"
        yield stray_slip("\r", "the #! line", effect, where, "to later servers" if executed else "none")
    elif "\r\n" in text:
        effect = "bash takes that for a part of the line's last word. It does the servers no harm yet"
        yield stray_slip("\r", "this line", effect, script.where(text.index("\r\n")), "none")


def strays_in_words(command: Command, reading: Reading, harm: Harm, *, skip_scripts: bool) -> Iterator[Slip]:
    """List the stray characters that a program would get in its arguments, and would not overlook."""
    subject = "the command"
    for word, offset in zip(map(plain, command.words), command.offsets, strict=True):
        name, equals, value = word.partition("=")
        is_flag = bool(re.match(r"--?[a-zA-Z][\w.-]*$", mended(name).strip(), re.A))
        if is_flag:
            subject = mended(name).strip()
        if skip_scripts and re.search(r"\S[ \n]+\S", word):
            continue
        if _is_stray_blank(word, command):
            character = word[0]
        elif is_flag:
            character = _harmful_in(name)
        else:
            character = _harmful_in(word)
        if not character and is_flag and equals:
            character = _harmful_in(value)
        if character:
            where = reading.origin_of(word) or command.script.where(offset)
            yield stray_slip(character, subject, "the program gets another word than the one you see", where, harm)


def strays_in_variables(command: Command, reading: Reading) -> Iterator[Slip]:
    """List the stray characters in the environment variables that a server reads."""
    for name, value in command.env.items():
        character = _harmful_in(value)
        if name == "PYTHONHASHSEED" and "\r" in value:  # Python does not start with it.
            character = "\r"
        if character and is_server_variable(name):
            where = reading.origin_of(value) or command.where
            yield stray_slip(character, name, "the server gets another value than the one you see", where, "certain")


def _is_stray_blank(word: str, command: Command) -> bool:
    """Return whether a word is only a blank that nobody has meant as an argument."""
    if not word.isspace():
        return False
    return bool(STRAY.search(word) or re.search(r"(?m)\\[ \t]+$", command.script.text))


def _harmful_in(value: str) -> str:
    """Return a value's first stray character. The parsers of numbers and of JSON overlook a carriage return."""
    found = STRAY.search(value)
    if found is None or _NUMBER.fullmatch(value) or _is_json(value):
        return ""
    is_broken_json = bool(re.match(r"""\W?\{\s*["\u201c]""", value))
    if _PROSE.search(value) and not is_broken_json:
        found = STRAY.match(value) or re.search(r"\r$", value)
    return found[0] if found else ""


def _is_json(value: str) -> bool:
    try:
        return isinstance(json.loads(MARKS.sub("0", value)), dict | list)
    except (ValueError, RecursionError):
        return False


def without_strays(command: Command, *, skip_scripts: bool) -> Command:
    """Return the command without the invisible characters, so that one slip does not hide what else is wrong."""
    words, offsets = [], []
    for word, offset in zip(command.words, command.offsets, strict=True):
        parts = [word]
        if _is_stray_blank(word, command):
            parts = []
        elif STRAY.search(word) and not _is_json(word) and not (skip_scripts and re.search(r"\S[ \n]+\S", word)):
            parts = [mended(word)] if " " in word or "{" in word else mended(word).split()
        words += parts
        offsets += [offset] * len(parts)
    env = {name: value if _is_the_targets(name, value) else mended(value) for name, value in command.env.items()}
    return replace(command, words=words, offsets=offsets, env=env)


def _is_the_targets(name: str, value: str) -> bool:
    """Return whether the target's own code decides what a number with a carriage return means."""
    return name.startswith("VLLM_") and bool(_NUMBER.fullmatch(value))
