"""This module turns a word of the script into the words that a command gets. File names are not expanded."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ascendsim.preflight.reading.shell import patterns
from ascendsim.preflight.reading.shell.arithmetic import calculate
from ascendsim.preflight.reading.shell.braces import expand_braces
from ascendsim.preflight.reading.shell.lexing import skip, split_outside
from ascendsim.preflight.reading.shell.options import variable_missing
from ascendsim.preflight.reading.shell.state import Shell, ShellError
from ascendsim.preflight.reading.shell.unknowns import VANISHES, Unknown, UnknownError, is_unknown, known, plain

_PARAMETER = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_]\w*|\d+|[-@*#?$!])(?:\[(.*?)\](?=$|[-:#%/^,+=?@]))?(.*)", re.S)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|:|$")
_SHORT = re.compile(r"\$([A-Za-z_]\w*|[-\d@*#?$!])", re.A)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "\\": "\\", "'": "'", '"': '"'}
_OF_THE_MACHINE = ("$", "!", "RANDOM", "HOSTNAME", "SECONDS", "BASHPID", "UID", "EUID", "HOME", "USER")


class Piece(NamedTuple):
    """A piece is a part of a word after expansion. It remembers whether it was in quotes."""

    text: str
    quoted: bool
    splits: bool = False  # it is the result of an expansion that is not quoted


_NEXT_WORD = Piece("", False)  # between the elements of "$@"


def unescaped(text: str) -> str:
    """Replace each backslash escape with the character that it stands for."""
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text)


class Expander:
    """An expander replaces the variables, quotes, arithmetic and `$(...)` in the words of one shell."""

    def __init__(self, shell: Shell, output_of: Callable[[str], str]) -> None:
        self.shell = shell
        self._output_of = output_of
        self.substitutions = 0  # This counts the `$(...)` that have run.

    def words(self, raw: str) -> list[str]:
        """Expand one word of the script into the arguments that a command gets."""
        return [word for each in expand_braces(raw, self.shell.reading) for word in self._fields(each)]

    def string(self, raw: str) -> str:
        """Expand a word without splitting it, as in an assignment."""
        return _joined(self._pieces(raw, False))

    def document(self, raw: str) -> str:
        """Expand the body of a here-document."""
        return _joined(self._pieces(raw, True, "$`\\"))

    def pattern(self, raw: str, escape: Callable[[str], str] = patterns.escaped) -> str:
        """Expand a pattern. Its quoted parts go through `escape`, so that they match only themselves."""
        pieces = self._pieces(raw, False)
        return known("".join(escape(piece.text) if piece.quoted else piece.text for piece in pieces))

    def number(self, raw: str) -> int:
        """Expand and calculate an arithmetic expression."""
        return calculate(self.document(raw).replace('"', ""), self.shell)

    def index(self, name: str, raw: str) -> int | str:
        """Return the key that a subscript names in the array `name`. A negative index counts from the end."""
        if name in self.shell.associative:
            return known(self.string(raw))
        index = self.number(raw)
        if index >= 0:
            return index
        last = max(map(int, self.shell.variables.get(name) or [-1]))
        return last + 1 + index

    def unknown(self, text: str, name: str = "", *, unset: bool = False) -> str:
        """Return the value that --var gives for the text, or else a mark that stands for an unknown value."""
        reading = self.shell.reading
        key = name or text
        if key in reading.given:
            return reading.given[key]
        unknown = Unknown(reading.unknowns.spelt(text), self.shell.where, key)
        return reading.unknowns.mark(unknown, unset=unset)

    def _fields(self, raw: str) -> Iterator[str]:
        """Expand a word, and split the results of its unquoted expansions at the characters of IFS."""
        ifs = self.shell.get("IFS")
        separators = plain(" \t\n" if ifs is None else ifs)
        word = ""
        exists = False  # A word exists if it has quotes, or any text besides unset variables.
        for piece in [*self._pieces(raw, False), _NEXT_WORD]:
            parts = [piece.text]
            if piece.splits and separators:
                parts = re.split(f"[{re.escape(separators)}]", piece.text)
            self.shell.reading.spend(len(parts) // 10 + len(piece.text) // 2000)
            for index, part in enumerate(parts):
                if index or piece is _NEXT_WORD:
                    if exists:
                        yield word
                    elif word:
                        yield VANISHES + word
                    word, exists = "", False
                word += part
                exists = exists or piece.quoted or bool(plain(part))

    def _pieces(self, raw: str, quoted: bool, escapable: str = '$`"\\') -> Iterator[Piece]:
        """Expand a word from left to right. Inside quotes, a backslash escapes only the `escapable` characters."""
        position = 0
        while position < len(raw):
            short = _SHORT.match(raw, position)
            end = short.end() if short else skip(raw, position, quoted=quoted)
            text = raw[position:end]
            position = end
            if short:
                yield from self._parameter(short[1], quoted)
            elif len(text) == 1:
                yield Piece(text, quoted)
            elif text[0] == "\\":
                if text[1] != "\n":
                    yield Piece(text if quoted and text[1] not in escapable else text[1], True)
            elif text[0] == '"':
                inner = list(self._pieces(text[1:-1], True))
                yield from inner
                if not inner and "@" not in text:
                    yield Piece("", True)
            elif text.startswith("'"):
                yield Piece(text[1:-1], True)
            elif text.startswith("$'"):
                yield Piece(unescaped(text[2:-1]), True)
            elif text.startswith("${"):
                yield from self._parameter(text[2:-1], quoted)
            else:
                yield Piece(self._computed(text), quoted, not quoted)

    def _computed(self, text: str) -> str:
        """Return the result of `$((...))`, `$(...)` or a command in backticks."""
        if text.startswith("$((") and text.endswith("))"):
            try:
                return str(self.number(text[3:-2]))
            except UnknownError as error:
                return str(error)
        if text.startswith(("$(", "`")) and text not in self.shell.reading.given:
            self.substitutions += 1
            output = self._output_of(text[2:-1] if text[0] == "$" else text[1:-1])
            if "\0" not in output:
                return output.rstrip("\n")
        return self.unknown(text) if text[0] != "(" else text

    def _parameter(self, text: str, quoted: bool) -> Iterator[Piece]:
        """Expand `${text}`, with its operator if it has one."""
        parsed = _PARAMETER.fullmatch(text)
        operator = _OPERATOR.match(parsed[4]) if parsed else None
        if parsed is None or operator is None:
            yield Piece(self.unknown(f"${{{text}}}"), quoted)
            return
        prefix, name, subscript, rest = parsed.groups()
        sign = operator[0]
        operand = rest[operator.end() :]
        spread = _spread_of(name, subscript)
        try:
            values = self._values(prefix, name, subscript, spread)
            has_default = bool(sign) and sign[-1] in "-=+?"
            if not values or name == "#":
                self.shell.reading.unset_reads += 1
            if not (values or has_default or spread or subscript) and "nounset" in self.shell.options:
                variable_missing(self.shell, name, "`set -u`")
            if has_default:
                action = sign[-1]
                # With a colon, an empty value counts as not set.
                is_set = bool(values) and (sign[0] != ":" or any(map(plain, values)) or len(values) > 1)
                if action == "?" and not is_set and name not in self.shell.reading.given:
                    variable_missing(self.shell, name, f"`{sign}`")
                if (action == "+" and is_set) or (action in "-=" and not is_set):
                    yield from self._instead(name, sign, operand, quoted)
                    return
                if action == "+":
                    values = []
                elif not is_set:
                    values = [self.unknown(f"${{{name}}}", name)]
            elif sign:
                values = self._changed(values, sign, operand, name if spread else None)
            elif not values and not spread:
                values = [self.unknown(f"${name}", name, unset=True)]
        except UnknownError as error:
            values = [str(error)]
        if spread == "*" and quoted:
            ifs = self.shell.get("IFS")
            separator = " " if ifs is None else plain(ifs)[:1]
            values = [separator.join(values)]
        if not values and spread != "@":
            values = [""]
        for index, value in enumerate(values):
            if index:
                yield _NEXT_WORD
            yield Piece(value, quoted, not quoted)

    def _instead(self, name: str, sign: str, operand: str, quoted: bool) -> Iterator[Piece]:
        """Yield the operand that replaces the value, as in `${name:-operand}`. The sign `=` also assigns it."""
        if quoted:  # Inside double quotes, we drop further double quotes. Single quotes are plain characters there.
            parts = re.split(r'(\\.|\$\(.*\)|\$\{.*\})|"', operand, flags=re.S)
            operand = "".join(part for part in parts if part)
        pieces = list(self._pieces(operand, quoted)) or [Piece("", quoted)]
        if sign[-1] == "=":
            self.shell.set(name, "".join(piece.text for piece in pieces))
            pieces = [Piece(self.shell.get(name) or "", quoted)]
        elif name in self.shell.reading.given and sign[-1] == "-" and any(is_unknown(p.text) for p in pieces):
            pieces = [Piece(self.shell.reading.given[name], quoted)]
        for piece in pieces:
            yield piece if piece is _NEXT_WORD else piece._replace(splits=not piece.quoted)

    def _values(self, prefix: str | None, name: str, subscript: str | None, spread: str | None) -> list[str]:
        """Return the values of a parameter. A parameter that is not set has none."""
        shell = self.shell
        array = shell.variables.get(name, {})
        own = {"#": str(len(shell.arguments)), "?": str(shell.status or 0), "0": shell.name, "PWD": str(shell.folder)}
        keys = list(array) if name in shell.associative else sorted(array)
        if name in "@*":
            values = shell.arguments
        elif spread:
            values = [str(key) if prefix == "!" else array[key] for key in keys]
        elif name in own:
            values = [own[name]]
        elif name.isdecimal():
            values = shell.arguments[int(name[:9]) - 1 :][:1]
        elif name in _OF_THE_MACHINE and not array:
            values = [self.unknown(f"${name}", name)]
        else:
            key = self.index(name, subscript) if subscript else 0
            values = [array[key]] if key in array else []
        if prefix == "#":
            length = len(values) if spread else len(known("".join(values)))
            return [str(length)]
        if prefix == "!" and not spread and values:
            return self._values(None, known(values[0]) or "_", None, None)
        return values

    def _changed(self, values: list[str], sign: str, operand: str, array: str | None) -> list[str]:
        """Apply an operator that takes a slice, changes the case, trims a pattern or replaces one."""
        reading = self.shell.reading
        if sign == ":":
            start, *length = map(self.number, split_outside(operand, ":", 1))
            if array:
                return _slice([self.shell.name, *values] if array in "@*" else values, start, length)
            return ["".join(_slice(list(known(value)), start, length)) for value in values]
        if sign[0] in "^,":
            change = str.upper if sign[0] == "^" else str.lower
            if len(sign) == 1:
                return [change(value[:1]) + value[1:] for value in values]
            return [change(value) for value in values]
        if sign[0] in "#%":
            return [patterns.trimmed(plain(value), sign, self.pattern(operand), reading) for value in values]
        pattern, *new = split_outside(operand, "/", 1)
        replacement = self.string("".join(new))
        return [patterns.replaced(plain(value), sign, self.pattern(pattern), replacement, reading) for value in values]


def _joined(pieces: Iterator[Piece]) -> str:
    return "".join(" " if piece is _NEXT_WORD else piece.text for piece in pieces)


def _spread_of(name: str, subscript: str | None) -> str | None:
    """Return "@" or "*" if the parameter stands for all the arguments, or for all the elements of an array."""
    if subscript in ("@", "*"):
        return subscript
    return name if name in "@*" else None


def _slice(items: list[str], start: int, length: list[int]) -> list[str]:
    """Apply `${name:start:length}`. The list `length` is empty if no length is given."""
    rest = items[start:] if start >= -len(items) else []
    if length and length[0] < -len(rest):
        raise ShellError("this substring ends before it starts", "Correct its length.")
    return rest[: length[0]] if length else rest
