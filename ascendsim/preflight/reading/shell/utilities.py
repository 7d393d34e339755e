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
        flags += words[0]
        words = words[1:]
    text = " ".join(words)
    if "e" in flags:
        text = unescaped(text)
    return text if "n" in flags else text + "\n"


def _printf(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    """Fill in the format, and repeat it until no argument is left. With `-v NAME`, set that variable instead."""
    if words[:1] == ["-v"] and len(words) > 2:
        shell.set(words[1], _printf(words[2:], stdin, shell) or "")
        return ""
    if not words:
        return None
    has_unknown_directive = any(found[0] == "%" for found in _DIRECTIVE.finditer(words[0]))
    if has_unknown_directive:
        return None
    pending = list(reversed(words[1:]))  # The next argument is the last item.
    output = ""

    def filled(found: re.Match[str]) -> str:
        if found[2] == "%":
            value = "%"
        elif pending:
            value = pending.pop()
        else:
            value = ""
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
    if words and words[0] == "-s":
        separator = "".join(words[1:2])
        words = words[2:]
    elif words and words[0].startswith("-s"):
        separator = words[0].removeprefix("-s")
        words = words[1:]
    if not 1 <= len(words) <= 3 or not all(re.fullmatch(r"-?\d{1,9}", plain(word)) for word in words):
        return None
    numbers = [int(plain(word)) for word in words]
    first, step, last = 1, 1, numbers[-1]
    if len(numbers) > 1:
        first = numbers[0]
    if len(numbers) > 2:
        step = numbers[1]
    stop = last + 1 if step > 0 else last - 1
    sequence = range(first, stop, step or 1)
    shell.reading.spend(len(sequence) * (1 + len(separator) // 10))
    if not sequence:
        return ""
    return separator.join(map(str, sequence)) + "\n"


def _cat(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    if not words:
        return stdin
    if len(words) > 1:
        return None
    [path] = words
    if path.startswith("/") and not shell.place.mounted(path):  # Such a file belongs to the cluster's machine.
        return None
    script = shell.reading.read(plain(path), shell.folder, shell.place)
    return script.as_saved().text if script else None


def _tr(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    sets = [unescaped(word) for word in words]
    has_range = any(len(each) > 2 and "-" in each for each in sets)
    if stdin is None or len(sets) != 2 or has_range:
        return None
    first, second = sets
    if first == "-d":
        return stdin.translate(dict.fromkeys(map(ord, second)))
    if len(first) != len(second):
        return None
    return stdin.translate(str.maketrans(first, second))


def _paste(words: list[str], stdin: str | None, shell: Shell) -> str | None:
    """Join the lines of the input, as `paste -s -d,` does."""
    joining = re.fullmatch(r"-s(?:-?d(.))-?", "".join(words))
    if not joining or stdin is None:
        return None
    delimiter = joining[1]
    return delimiter.join(stdin.splitlines()) + "\n"


def _of_a_path(function: Callable[[str, Shell], str]) -> Utility:
    """Make a utility that takes one path, and prints what `function` returns for it."""

    def utility(words: list[str], stdin: str | None, shell: Shell) -> str | None:
        paths = [word for word in words if not word.startswith("-")]
        if len(paths) != 1 or is_unknown(paths[0][-1:]):
            return None
        return function(paths[0], shell) + "\n"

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
