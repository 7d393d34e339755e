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
    text: str
    quoted: bool
    splits: bool = False  # it is the result of an expansion that is not quoted


_NEXT_WORD = Piece("", False)  # between the elements of "$@"


def unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text)


class Expander:
    def __init__(self, shell: Shell, output_of: Callable[[str], str]) -> None:
        self.shell, self._output_of = shell, output_of
        self.substitutions = 0  # So many commands have run for their output.

    def words(self, raw: str) -> list[str]:
        return [word for each in expand_braces(raw, self.shell.reading) for word in self._fields(each)]

    def string(self, raw: str) -> str:
        return "".join(" " if piece is _NEXT_WORD else piece.text for piece in self._pieces(raw, False))

    def document(self, raw: str) -> str:
        """Expand the body of a here-document."""
        return "".join(" " if piece is _NEXT_WORD else piece.text for piece in self._pieces(raw, True, "$`\\"))

    def pattern(self, raw: str, escape: Callable[[str], str] = patterns.escaped) -> str:
        return known("".join(escape(p.text) if p.quoted else p.text for p in self._pieces(raw, False)))

    def number(self, raw: str) -> int:
        return calculate(self.document(raw).replace('"', ""), self.shell)

    def index(self, name: str, raw: str) -> int | str:
        if name in self.shell.associative:
            return known(self.string(raw))
        index = self.number(raw)
        return index if index >= 0 else index + 1 + max(map(int, self.shell.variables.get(name) or [-1]))

    def unknown(self, text: str, name: str = "", *, unset: bool = False) -> str:
        reading = self.shell.reading
        if (name or text) in reading.given:
            return reading.given[name or text]
        return reading.unknowns.mark(Unknown(reading.unknowns.spelt(text), self.shell.where, name or text), unset=unset)

    def _fields(self, raw: str) -> Iterator[str]:
        separators = plain(" \t\n" if (own := self.shell.get("IFS")) is None else own)
        word, exists = "", False
        for piece in [*self._pieces(raw, False), _NEXT_WORD]:
            parts = re.split(f"[{re.escape(separators)}]", piece.text) if piece.splits and separators else [piece.text]
            self.shell.reading.spend(len(parts) // 10 + len(piece.text) // 2000)
            for index, part in enumerate(parts):
                if index or piece is _NEXT_WORD:
                    yield from [word] if exists else [VANISHES + word] if word else []
                    word, exists = "", False
                word, exists = word + part, exists or piece.quoted or bool(plain(part))

    def _pieces(self, raw: str, quoted: bool, escapable: str = '$`"\\') -> Iterator[Piece]:
        position = 0
        while position < len(raw):
            short = _SHORT.match(raw, position)
            end = short.end() if short else skip(raw, position, quoted=quoted)
            text, position = raw[position:end], end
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
            elif text.startswith(("'", "$'")):
                yield Piece(text[1:-1] if text[0] == "'" else unescaped(text[2:-1]), True)
            elif text.startswith("${"):
                yield from self._parameter(text[2:-1], quoted)
            else:
                yield Piece(self._computed(text), quoted, not quoted)

    def _computed(self, text: str) -> str:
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
        parsed = _PARAMETER.fullmatch(text)
        operator = _OPERATOR.match(parsed[4]) if parsed else None
        if parsed is None or operator is None:
            yield Piece(self.unknown(f"${{{text}}}"), quoted)
            return
        prefix, name, subscript, rest = parsed.groups()
        sign, operand = operator[0], rest[operator.end() :]
        spread = subscript if subscript in ("@", "*") else name if name in "@*" else None
        try:
            values = self._values(prefix, name, subscript, spread)
            has_default = bool(sign) and sign[-1] in "-=+?"
            self.shell.reading.unset_reads += not values or name == "#"
            if not (values or has_default or spread or subscript) and "nounset" in self.shell.options:
                variable_missing(self.shell, name, "`set -u`")
            if has_default:
                given = bool(values) and (sign[0] != ":" or any(map(plain, values)) or len(values) > 1)
                if sign[-1] == "?" and not given and name not in self.shell.reading.given:
                    variable_missing(self.shell, name, f"`{sign}`")
                if given == (sign[-1] == "+") and sign[-1] != "?":
                    yield from self._instead(name, sign, operand, quoted)
                    return
                values = [] if sign[-1] == "+" else values if given else [self.unknown(f"${{{name}}}", name)]
            elif sign:
                values = self._changed(values, sign, operand, name if spread else None)
            elif not values and not spread:
                values = [self.unknown(f"${name}", name, unset=True)]
        except UnknownError as error:
            values = [str(error)]
        if spread == "*" and quoted:
            values = [(" " if (own := self.shell.get("IFS")) is None else plain(own)[:1]).join(values)]
        for index, value in enumerate(values if spread == "@" else values or [""]):
            if index:
                yield _NEXT_WORD
            yield Piece(value, quoted, not quoted)

    def _instead(self, name: str, sign: str, operand: str, quoted: bool) -> Iterator[Piece]:
        if quoted:  # there, single quotes are letters
            operand = "".join(part for part in re.split(r'(\\.|\$\(.*\)|\$\{.*\})|"', operand, flags=re.S) if part)
        pieces = list(self._pieces(operand, quoted)) or [Piece("", quoted)]
        if sign[-1] == "=":
            self.shell.set(name, "".join(piece.text for piece in pieces))
            pieces = [Piece(self.shell.get(name) or "", quoted)]
        elif name in self.shell.reading.given and sign[-1] == "-" and any(is_unknown(p.text) for p in pieces):
            pieces = [Piece(self.shell.reading.given[name], quoted)]
        yield from (piece if piece is _NEXT_WORD else piece._replace(splits=not piece.quoted) for piece in pieces)

    def _values(self, prefix: str | None, name: str, subscript: str | None, spread: str | None) -> list[str]:
        """Return the values of a parameter. A parameter that is not set has none."""
        shell, array = self.shell, self.shell.variables.get(name, {})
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
            return [str(len(values) if spread else len(known("".join(values))))]
        if prefix == "!" and not spread and values:
            return self._values(None, known(values[0]) or "_", None, None)
        return values

    def _changed(self, values: list[str], sign: str, operand: str, array: str | None) -> list[str]:
        reading = self.shell.reading
        if sign == ":":
            start, *length = map(self.number, split_outside(operand, ":", 1))
            if array:
                return _slice([self.shell.name, *values] if array in "@*" else values, start, length)
            return ["".join(_slice(list(known(value)), start, length)) for value in values]
        if sign[0] in "^,":
            change, count = str.upper if sign[0] == "^" else str.lower, 1 if len(sign) == 1 else None
            return [change(value[:count]) + (value[1:] if count else "") for value in values]
        if sign[0] in "#%":
            return [patterns.trimmed(plain(value), sign, self.pattern(operand), reading) for value in values]
        pattern, *new = split_outside(operand, "/", 1)
        replacement = self.string("".join(new))
        return [patterns.replaced(plain(value), sign, self.pattern(pattern), replacement, reading) for value in values]


def _slice(items: list[str], start: int, length: list[int]) -> list[str]:
    rest = items[start:] if start >= -len(items) else []
    if length and length[0] < -len(rest):
        raise ShellError("this substring ends before it starts", "Correct its length.")
    return rest[: length[0]] if length else rest
