"""This module replaces each secret with a numbered stand-in, in any text that comes from the user's files."""

import dataclasses
import functools
import itertools
import operator
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from ascendsim.errors import AscendsimError, CrashError
from ascendsim.files.package import PACKAGE
from ascendsim.findings import Gap
from ascendsim.preflight.reading import spotting
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.reading.shell.unknowns import MARKS
from ascendsim.preflight.reading.spotting import Span, is_plain

T = TypeVar("T")

STAND_IN = re.compile(r"REDACTED\d+")
EXPLANATION = "REDACTED with a number stands for a word of your files that may be a secret."
OF_A_COMMAND = re.compile("[()`]")  # Text with one of these is a command substitution, or a part of one.
_SHORTEST = 5  # A shorter secret is hidden only where it stands, because any text may hold it by chance.
_CUT_OFF = 8  # A message that cuts a secret off is recognised by so many of its characters.
_WORD = re.compile(r"""[^\s"'`=,:;(){}\[\]<>|&\\$]+""")
_PIECE = re.compile(r"""[^\s"'\\:,{}\[\]]+""")
_OF_ONE_KIND, _OF_A_WORD = re.compile(r"[a-zA-Z]+|\d+"), re.compile(r"[\w/-]+")
_PATH = re.compile(r"(?!//)(~|\.\.?)?/[\w.*/-]*")
_FLAG = re.compile(r"--[a-z][-a-z\d_.]*|-[a-zA-Z]{1,3}")
_BEFORE_A_NAME = re.compile(r"(\$[{(]?|`|(\||&&) *)$")  # A variable or a program follows.
_AFTER_A_NAME = re.compile(r"""=["']?[^=\s"',}\]]|\\?["']:|:(\s|$)""")


class Redactor:
    """Equal secrets get the same stand-in, and different ones get different stand-ins.

    `settings` are the user's own options, which are searched like a file.
    """

    def __init__(self, reading: Reading, settings: Sequence[str] = ()) -> None:
        self.public: set[str] = set()  # These words are in the target's source.
        self._reading, self._settings = reading, settings
        self._searched: set[str] = set()
        self._secrets: set[str] = set()
        self._suspects: set[str] = set()  # These values are hidden in messages, unless the run needs them.
        self._needed: set[str] = set()
        self._commands: set[str] = set()
        self._numbers: dict[str, int] = {}

    def search_the_files(self) -> None:
        """Learn the secrets of all that has been read so far."""
        reading = self._reading
        texts = [each.text for each in (*reading.scripts.values(), *reading.supplied.values())]
        texts += reading.files.values()
        texts += [each for each in self._settings if each.startswith("instances") or spotting.secrets_in(each)]
        texts += [f"{name}={shlex.quote(value)}" for name, value in reading.given.items()]
        for text in set(texts) - self._searched:
            for start, end in spotting.secrets_in(text):
                self.learn(text[start:end])
            for start, end in spotting.suspects_in(text):
                self._suspects.update(_pieces(text[start:end]))
        self._searched.update(texts)
        for name in reading.scripts:
            self.need(name)
        for unknown in reading.unknowns:
            if OF_A_COMMAND.search(unknown.text):
                self._commands.add(unknown.text)
            else:  # This is the name of a variable or of a placeholder.
                self.need(unknown.text)
        for path, file in reading.supplied.items():
            if path.startswith("secret:"):  # It is of a Kubernetes Secret, or of the `secrets` of a compose file.
                is_one_word = len(file.text.split()) == 1 and not file.text.startswith("{")
                remember = self.learn if is_one_word else self.suspect  # A config or a script is judged by its parts.
                remember(file.text)

    def learn(self, secret: str) -> None:
        self._secrets.update(_pieces(secret))

    def suspect(self, value: str) -> None:
        self._suspects.update(_pieces(value))

    def need(self, value: str) -> None:
        """Let messages show this value, unless it is known to be a secret."""
        self._needed.update([value, *_pieces(value), *_WORD.findall(value), *re.findall(r"[\w.-]+", value)])

    def number(self, secret: str) -> int:
        return self._numbers.setdefault(secret, len(self._numbers) + 1)

    def stand_in(self, secret: str) -> str:
        return secret if STAND_IN.fullmatch(secret) else f"REDACTED{self.number(secret)}"

    def value(self, text: str) -> str:
        """Return a value that the run needs, without the secrets that stand inside it."""
        text = self._without_commands(text)
        text = _replaced(text, spotting.secrets_in(text), self.stand_in)
        return self._without_secrets(text)

    def message(self, text: str) -> str:
        """Return a message without the secrets that it quotes. A name alone hides nothing here, as this is prose."""
        text = self._without_commands(text)
        known = [span for span in spotting.secrets_in(text) if self._is_quoted(text, span)]
        return self._without_suspects(self._without_secrets(_replaced(text, known, self.stand_in)))

    def outline(self, text: str) -> str:
        """Return code with only the words that are known to be harmless: names, paths, and what the run needs."""
        text = _replaced(text, spotting.secrets_in(text), self.stand_in)
        text = self._without_suspects(self._without_secrets(text))
        doubtful = [found.span() for found in _WORD.finditer(text) if not self._is_harmless(found)]
        return _replaced(text, doubtful, self.stand_in)

    def report(self, value: T) -> T:
        """Return a report, or any part of one, with each of its texts cleaned as a message."""
        return _with_texts(value, functools.cache(self.message))  # type: ignore[no-any-return]

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Clean every error that leaves the block, also the traceback of a crash of ours."""
        try:
            yield
        except AscendsimError as error:
            self.search_the_files()
            problem, remedy, where = map(self.message, (error.problem, error.remedy, error.where))
            if STAND_IN.search(problem + remedy):
                remedy = f"{remedy} {EXPLANATION}".lstrip()
            raise type(error)(problem, remedy, where) from None
        except Exception as error:
            self.search_the_files()
            raise CrashError(self.message(Gap.of_crash(error).meaning)) from None

    def _is_quoted(self, text: str, span: Span) -> bool:
        """Return whether a message has this part from the user's files. Otherwise it only looks like a secret."""
        start, end = span
        with_its_name = text[max(0, start - 3) : end]
        return text.startswith("@", end) or any(with_its_name in each for each in self._searched)

    def _without_commands(self, text: str) -> str:
        """Hide the arguments of a command whose output cannot be known. A remedy has the command in quotes."""
        for command in sorted((each for each in self._commands if each[:3] in text), key=_longest_first):
            for form in (command, command.replace("'", "'\"'\"'")):
                if form in text:
                    text = text.replace(form, self.outline(form))
        return text

    def _without_secrets(self, text: str) -> str:
        return self._without(self._secrets, text, _OF_ONE_KIND)

    def _without_suspects(self, text: str) -> str:
        return self._without(self._suspects - self._needed, text, _OF_A_WORD)

    def _without(self, values: Iterable[str], text: str, word: re.Pattern[str]) -> str:
        found = [each for each in values if each[:_CUT_OFF] in text and self._is_private(each)]
        for value in sorted(found, key=_longest_first):
            if places := list(_places_of(value, text, word)):
                text = _replaced(text, places, lambda _: self.stand_in(value))  # noqa: B023
        return text

    def _is_private(self, value: str) -> bool:
        """Return whether a value is so unusual that it can only come from the user's files."""
        if len(value) < _SHORTEST or is_plain(value) or any(form.fullmatch(value) for form in (_PATH, _FLAG, STAND_IN)):
            return False
        return value not in self.public and value.lower() not in _own_words()

    def _is_harmless(self, found: re.Match[str]) -> bool:
        word, text = found[0], found.string
        before = text[max(0, found.start() - 8) : found.start()]
        is_name = _BEFORE_A_NAME.search(before) or _AFTER_A_NAME.match(text, found.end())
        if is_name and re.fullmatch(r"[\w.-]+", word):
            return True
        return word in self._needed or not self._is_private(word)


def _pieces(value: str) -> set[str]:
    """Return a value and its parts. A message may quote one part alone, or escape what stands between them."""
    parts = [part for known in MARKS.split(value) for part in (known, *_PIECE.findall(known))]
    parts += [part.lstrip("*&!") for part in parts]  # YAML takes these for an alias, an anchor and a tag.
    return {part for part in parts if len(part) >= _SHORTEST and not part.startswith("$")}


def _places_of(value: str, text: str, word: re.Pattern[str]) -> Iterator[Span]:
    """Yield where the text has the value, whole or cut off. It is no match inside a word that `word` matches."""
    position = 0
    while (start := text.find(value[:_CUT_OFF], position)) >= 0:
        end = start + sum(itertools.takewhile(bool, map(operator.eq, value, text[start : start + len(value)])))
        neighbours = text[start - 1 : start] + text[end : end + 1]
        is_joined = any(word.fullmatch(value + each) for each in neighbours)
        is_whole = end - start == len(value) and not is_joined
        position = start + 1
        if is_whole or text.startswith("...", end):
            yield start, end
            position = end


def _replaced(text: str, spans: Iterable[Span], replacement: Callable[[str], str]) -> str:
    parts, position = [], 0
    for start, end in spans:
        line_ends = "\n" * text.count("\n", start, end)  # The lines after it keep their numbers.
        parts += [text[position:start], replacement(text[start:end]), line_ends]
        position = end
    return "".join(parts) + text[position:]


def _longest_first(text: str) -> tuple[int, str]:
    return -len(text), text


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is str:
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(_with_texts(each, change) for each in value)
    if isinstance(value, dict):
        return {key: _with_texts(each, change) for key, each in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [each.name for each in dataclasses.fields(value) if each.init]
        return dataclasses.replace(value, **{name: _with_texts(getattr(value, name), change) for name in names})
    return value


@functools.cache
def _own_words() -> frozenset[str]:
    """Return the words of our own source. Our messages are made of these, so they are never hidden in one."""
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.glob("data/*.*")]
    text = " ".join(file.read_text(errors="replace") for file in files).lower()
    compounds = set(re.findall(r"\w[\w.-]*\w", text))
    return frozenset(compounds.union(*(re.split("[.-]", each) for each in compounds)))
