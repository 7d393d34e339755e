"""Launch scripts use the output of these programs. Each function returns None for a use that it does not know."""

import os
import re
from collections.abc import Callable

from ascendsim.preflight.reading.shell.expansion import unescaped
from ascendsim.preflight.reading.shell.state import Shell
from ascendsim.preflight.reading.shell.unknowns import is_unknown, plain

_DIRECTIVE = re.compile(r"%(-?\d{0,3}(?:\.\d{1,3}(?=s))?)([sdi%])|%")

Utility = Callable[[list[str], str | None, Shell], str | None]  # given its arguments and its input


def _echo(words: list[str], stdin: str | None, shell: Shell) -> str:
    flags = ""
    while words and re.fullmatch("-[neE]+", words[0]):
        flags, words = flags + words[0], words[1:]
    text = " ".join(words)
    return (unescaped(text) if "e" in flags else text) + ("" if "n" in flags else "\n")


def _printf(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    if words[:1] == ["-v"] and len(words) > 2:
        shell.set(words[1], _printf(words[2:], stdin, shell) or "")
        return ""
    if not words or "%" in (found[0] for found in _DIRECTIVE.finditer(words[0])):
        return None
    pending, output = words[:0:-1], ""

    def filled(found: re.Match[str]) -> str:
        value = "%" if found[2] == "%" else pending.pop() if pending else ""
        if found[2] in "di" and re.fullmatch(r"(-?\d{1,18})?", plain(value)):
            return f"%{found[1]}d" % int(plain(value) or 0)
        return f"%{found[1]}s" % value

    while True:
        before = len(pending)
        output += _DIRECTIVE.sub(filled, unescaped(words[0]))
        shell.reading.spend(len(words[0]) // 10)
        if not pending or len(pending) == before:
            return output


def _seq(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    separator = "\n"
    if words and words[0].startswith("-s"):
        separator, words = (words[0][2:], words[1:]) if words[0][2:] else ("".join(words[1:2]), words[2:])
    if not 1 <= len(words) <= 3 or not all(re.fullmatch(r"-?\d{1,9}", plain(word)) for word in words):
        return None
    numbers = [int(plain(word)) for word in words]
    first, step, last = numbers[0] if numbers[1:] else 1, numbers[1] if numbers[2:] else 1, numbers[-1]
    sequence = range(first, last + (1 if step > 0 else -1), step or 1)
    shell.reading.spend(len(sequence) * (1 + len(separator) // 10))
    return separator.join(map(str, sequence)) + "\n" if sequence else ""


def _cat(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    is_own = len(words) == 1 and (words[0][:1] != "/" or shell.place.mounted(words[0]))
    script = shell.reading.read(plain(words[0]), shell.folder, shell.place) if is_own else None
    if script:
        return script.as_saved().text
    return None if words else stdin


def _tr(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    sets = [unescaped(word) for word in words]
    if stdin is None or len(sets) != 2 or any(len(each) > 2 and "-" in each for each in sets):
        return None
    if sets[0] == "-d":
        return stdin.translate(dict.fromkeys(map(ord, sets[1])))
    return stdin.translate(str.maketrans(*sets)) if len(sets[0]) == len(sets[1]) else None


def _paste(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    joining = re.fullmatch(r"-s(?:-?d(.))-?", "".join(words))
    return joining[1].join(stdin.splitlines()) + "\n" if joining and stdin is not None else None


def _of_a_path(function: Callable[[str, Shell], str]) -> Utility:
    def utility(words: list[str], stdin: str | None, shell: Shell) -> str | None:
        paths = [word for word in words if not word.startswith("-")]
        return function(paths[0], shell) + "\n" if len(paths) == 1 and not is_unknown(paths[0][-1:]) else None

    return utility


UTILITIES: dict[str, Utility] = {
    "echo": _echo,
    "printf": _printf,
    "seq": _seq,
    "cat": _cat,
    "tr": _tr,
    "paste": _paste,
    "pwd": lambda words, stdin, shell: f"{shell.folder}\n",
    "dirname": _of_a_path(lambda path, shell: os.path.dirname(path.rstrip("/")) or "."),
    "basename": _of_a_path(lambda path, shell: os.path.basename(path.rstrip("/"))),
    **dict.fromkeys(("realpath", "readlink"), _of_a_path(lambda path, shell: os.path.normpath(shell.folder / path))),
}
