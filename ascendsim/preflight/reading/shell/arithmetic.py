"""This module implements bash's arithmetic, on 64-bit integers."""

import functools
import operator
import re
from collections.abc import Callable

from ascendsim.preflight.reading.shell.characters import stray_slip
from ascendsim.preflight.reading.shell.state import Shell, ShellError
from ascendsim.preflight.reading.shell.unknowns import known

_TOKEN = re.compile(r"\d[\w#]*|[A-Za-z_]\w*|\*\*|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>!=])=?|\S")
_NAME = re.compile(r"[A-Za-z_]\w*")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %", "**")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}


def _quotient(a: int, b: int) -> int:
    """Divide and round towards zero, as C does."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_BINARY: dict[str, Callable[[int, int], int]] = {
    "||": lambda a, b: bool(a or b), "&&": lambda a, b: bool(a and b), "|": operator.or_, "^": operator.xor,
    "&": operator.and_, "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "<=": operator.le,
    ">=": operator.ge, "<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64, "+": operator.add,
    "-": operator.sub, "*": operator.mul, "/": _quotient, "%": lambda a, b: a - b * _quotient(a, b),
    "**": lambda a, b: pow(a, b, 1 << 64),
}  # fmt: skip
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": int, "!": operator.not_, "~": operator.invert}
_STEPS = {"++": 1, "--": -1}


def calculate(text: str, shell: Shell) -> int:
    """Calculate an expression that is already expanded. Raise UnknownError if it depends on an unknown value."""
    shell.reading.spend(len(text) // 20)
    if "\r" in text:
        where = shell.reading.origin_of(text) or shell.where
        effect = f"bash cannot calculate with it, at {shell.where}"
        shell.slip(stray_slip("\r", "this number", effect, where, "to later servers"))
    parser = _Parser(_TOKEN.findall(known(text))[::-1], shell)
    try:
        value = parser.sequence() if parser.pending else 0
        if not parser.pending:
            return value
    except (ZeroDivisionError, IndexError, ValueError):
        pass
    raise ShellError(f"bash cannot calculate '{text.strip()[:80]}'", "Correct it, or set its variables with --var.")


class _Parser:
    """This parser calculates an arithmetic expression while it reads the tokens, by recursive descent."""

    def __init__(self, pending: list[str], shell: Shell) -> None:
        self.pending = pending  # The next token is the last item.
        self._shell = shell
        self._live = True  # This is false in a branch that is parsed but not evaluated.

    def sequence(self) -> int:
        """Calculate expressions that are separated by commas, and return the last value."""
        value = self._assignment()
        while self._take(","):
            value = self._assignment()
        return value

    def _take(self, *signs: str) -> str | None:
        """Consume and return the next token, if it is one of the signs."""
        return self.pending.pop() if self.pending and self.pending[-1] in signs else None

    def _expect(self, sign: str) -> None:
        if not self._take(sign):
            raise ValueError(sign)

    def _assignment(self) -> int:
        """Calculate an assignment, a `?:` expression, or anything that binds more tightly."""
        name, sign = [*self.pending[:-3:-1], "", ""][:2]
        if _NAME.fullmatch(name) and sign.endswith("=") and sign not in _PRECEDENCE:
            del self.pending[-2:]
            if sign == "=":
                return self._store(name, self._assignment())
            old = self._load(name)
            value = self._assignment()
            return self._store(name, self._apply(sign.removesuffix("="), old, value))
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        chosen = self._only_if(bool(condition), self.sequence)
        self._expect(":")
        other = self._only_if(not condition, self._assignment)
        return chosen if condition else other

    def _only_if(self, live: bool, parse: Callable[[], int]) -> int:
        """Parse an operand. Unless it is `live`, it reads and sets no variables."""
        before = self._live
        self._live = before and live
        value = parse()
        self._live = before
        return value

    def _binary(self, lowest: int) -> int:
        """Calculate a chain of binary operators whose precedence is at least `lowest`."""
        left = self._unary()
        while self.pending:
            if self.pending[-1] in ("++", "--"):  # In 1--2, these are two signs.
                self.pending[-1:] = list(self.pending[-1])
            if (level := _PRECEDENCE.get(self.pending[-1], -1)) < lowest:
                break
            sign = self.pending.pop()
            live = {"&&": bool(left), "||": not left}.get(sign, True)
            lowest_on_right = level if sign == "**" else level + 1  # Only ** groups from the right.
            right = self._only_if(live, functools.partial(self._binary, lowest_on_right))
            left = self._apply(sign, left, right)
        return left

    def _apply(self, sign: str, left: int, right: int) -> int:
        if self._live and sign == "**" and right < 0:
            raise ValueError(right)
        return _wrapped(_BINARY[sign](left, right)) if self._live else 0

    def _unary(self) -> int:
        token = self.pending.pop()
        if token in ("++", "--") and _NAME.fullmatch(self.pending[-1]):
            name = self.pending.pop()
            return self._store(name, self._load(name) + _STEPS[token])
        if token in _STEPS:  # Before a number, the two signs cancel each other.
            return self._unary()
        if token in _UNARY:
            return _wrapped(_UNARY[token](self._unary()))
        if token == "(":
            value = self.sequence()
            self._expect(")")
            return value
        if not _NAME.fullmatch(token):
            return _literal(token)
        if self._take("["):
            index = self.sequence()
            self._expect("]")
            return self._load(token, index)
        value = self._load(token)
        if step := self._take("++", "--"):
            self._store(token, value + _STEPS[step])
        return value

    def _load(self, name: str, index: int = 0) -> int:
        if not self._live:
            return 0
        text = self._shell.variables.get(name, {}).get(index, "")
        return calculate(text, self._shell)

    def _store(self, name: str, value: int) -> int:
        if self._live:
            self._shell.set(name, str(_wrapped(value)))
        return value


def _literal(token: str) -> int:
    """Read a number such as 10, 0x1f, the octal 010 or the binary 2#101."""
    base, _, digits = token.rpartition("#")
    if base:
        radix = int(base)
    elif re.match(r"0\d", digits):
        radix = 8
    else:
        radix = 0  # Python reads the prefix.
    return _wrapped(int(digits, radix))


def _wrapped(value: int) -> int:
    """Wrap a number around into the range of a signed 64-bit integer."""
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)
