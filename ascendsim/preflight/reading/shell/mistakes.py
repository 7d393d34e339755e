"""This module finds commands that bash misreads, because they are cut in two or have a stray space."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ascendsim.preflight.reading.shell.characters import mended, saving_key, stray_slip
from ascendsim.preflight.reading.shell.files import STRAY, Script
from ascendsim.preflight.reading.shell.lexing import Token
from ascendsim.preflight.reading.shell.programs import is_read_in, is_server_variable, mentions_service
from ascendsim.preflight.reading.shell.slips import CommandCut, Harm, Slip, VariableLost
from ascendsim.preflight.reading.shell.state import Ended, Shell
from ascendsim.preflight.reading.shell.unknowns import MARKS, as_bash_has_them, plain

NO_SPACES = "Write NAME=value with no space around the =. Put a value that has spaces in quotes."
_AFTER_A_BACKSLASH = re.compile(r"(?<!\\)(?:\\\\)*(\\)([ \t\r\xa0\u3000])[ \t\r\xa0\u3000]*(?:#.*)?$", re.M)
_BROKEN_REDIRECT = re.compile(r"\d>&\d\r")
_VALUE = re.compile(r"""[\d.,:]+\r?$|[{\["'=]""")  # No program has such a name.
_CONTINUE = "End the line above with a backslash, and leave no comment or empty line between."


def broken_end(tokens: Sequence[Token], script: Script) -> tuple[list[Token], Slip | None]:
    """Find a line end that breaks a command. Return the command's words up to there, and the slip."""
    start = tokens[0].offset
    end = tokens[-1].offset + len(tokens[-1].text)
    text = script.text[start : end + 200]
    for token in tokens:
        if "\\" not in token.text:
            continue
        found = _AFTER_A_BACKSLASH.search(text, token.offset - start)
        if not found:
            continue
        backslash = start + found.start(1)  # This is its offset in the script.
        inside = backslash - token.offset
        if 0 <= inside < len(token.text) and "\n" not in token.text[inside:]:
            kept = [each for each in tokens if each.offset < token.offset]
            if inside:
                kept.append(Token(token.text[:inside], token.offset))
            return kept, _after_a_backslash(found[2], script.where(backslash))
    if found := _BROKEN_REDIRECT.search(text, 0, end - start):
        where = script.where(start + found.start())
        return [*tokens], stray_slip("\r", "the redirection", "bash refuses to run the command", where, "none")
    return [*tokens], None


def _after_a_backslash(character: str, where: str) -> Slip:
    """Return the slip of a character that stands between a backslash and the end of its line."""
    effect = "bash ends the command here, and the lines below are no part of it"
    if character == "\r":
        details = CommandCut("a CRLF line end follows the backslash", effect)
        return replace(stray_slip("\r", "", "", where, "none"), details=details, key=saving_key(where))
    details = CommandCut("a space or a comment follows the backslash", effect)
    return Slip(details, where, "End the line with the backslash.")


def not_a_command(settings: Sequence[str], tokens: Sequence[Token], script: Script, shell: Shell) -> Slip | None:
    """Return the slip, if the first word cannot be a program. `settings` are the assignments before it."""
    words = as_bash_has_them([token.text for token in tokens])
    name = plain(words[0])
    where = shell.where
    text = mended(" ".join(map(plain, words)))
    variables = [setting.partition("=")[0] for setting in settings]
    if name in shell.functions or not name:
        return None
    searched = name[0] + name[-1] if "/" in name else name  # A path may have any character inside.
    if stray := STRAY.search(searched):
        return _worse(_stray_in_first_word(stray[0], text, script, where), text)
    precedes_equals = len(tokens) > 1 and bool(re.match("=(?!=)", script.text[tokens[1].offset :]))
    if name.isidentifier() and precedes_equals and name not in ("echo", "printf", "test"):
        details = VariableLost(f"a space stands before the = of {name}", f"bash runs {name} as a command")
        return _worse(Slip(details, where, NO_SPACES, harm_of_losing([name], script)), text)
    if settings and _is_the_rest_of_a_value(settings[-1], words):
        details = VariableLost(
            f"a space stands in the assignment to {variables[-1]}", "bash runs the rest as a command"
        )
        return _worse(Slip(details, where, NO_SPACES, harm_of_losing(variables, script)), text)
    return None


def _stray_in_first_word(character: str, text: str, script: Script, where: str) -> Slip:
    """Return the slip of a command that bash does not find. `text` is the command as its author meant it."""
    harm: Harm = "none"
    effect = "bash finds no such command"
    if assigned := re.match(r"\s*(export\s+)?(\w+)\s*[=\uff1d]", text):
        export, variable = assigned.groups()
        harm = harm_of_losing([variable], script, exported=bool(export))
        effect += f", and {variable} is not set"
    runs_a_script = re.match(r"\s*(source|\.|(ba)?sh|\S+\.sh)(\s|$)", text)
    if runs_a_script:
        harm = "to later servers"
    return stray_slip(character, "the line's first word", effect, where, harm)


def _looks_like_a_value(name: str) -> bool:
    return bool(_VALUE.match(name)) and name not in ("[", ".", ":")


def _is_the_rest_of_a_value(setting: str, words: Sequence[str]) -> bool:
    """Return whether the words were meant as a part of the assignment before them, as in `PORT= 8000`."""
    variable, _, value = setting.partition("=")
    name = plain(words[0])
    if name.startswith("-") or _looks_like_a_value(name):
        return True
    stands_alone = not value and len(words) == 1 and not MARKS.search(name) and not name.endswith((".sh", ".py"))
    return stands_alone and variable != "IFS" and ("/" in name or is_server_variable(variable))


def orphan(words: Sequence[str], above: Ended, shell: Shell) -> Slip | None:
    """Return the slip, if this line is the rest of the command above it."""
    name = plain(words[0])
    is_flag = bool(re.match(r"--?[a-zA-Z]", name))
    if name in shell.functions or not (is_flag or _looks_like_a_value(name)):
        return None
    what = mended(name.partition("=")[0]) if is_flag else "this line"
    details = CommandCut(f"the command above ends before {what}", "it gets nothing from here on")
    slip = _worse(Slip(details, shell.where, _CONTINUE, above.harm), " ".join(map(plain, words)))
    if above.slip:  # That slip has cut the command.
        return replace(above.slip, harm=slip.harm)
    return slip


def _worse(slip: Slip, text: str) -> Slip:
    """Return the slip as a certain harm, if the command that bash does not find was meant to start a service."""
    return replace(slip, harm="certain") if mentions_service(text) else slip


def harm_of_losing(variables: Sequence[str], script: Script, *, exported: bool = False) -> Harm:
    """Return the harm if these variables are not set. It is none, unless a server or the script reads one."""
    is_needed = exported or any(is_server_variable(name) or is_read_in(script.text, name) for name in variables)
    return "to later servers" if is_needed else "none"
