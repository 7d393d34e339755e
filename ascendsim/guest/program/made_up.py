"""No model computes the text and the tokens here. These types tell whether the user's code has looked into them.

Counting, joining and printing them shows nothing that a real model would change. Any other use does. A function in C
can read a string without asking it, so a profiler also watches the calls that the user's code makes.
"""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, Literal

from ascendsim.events import MadeUpUsed
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.attribution import pass_on

How = Literal["lacked", "got", "inspected"]
TEXT, TOKENS = "the model's text", "the model's tokens"

_SEARCHES = {"search", "match", "fullmatch", "findall", "finditer", "sub", "split"}
_READERS_IN_C = {"join", "startswith", "endswith", "find", "index", "count", "replace", "array", "asarray", *_SEARCHES}
_READERS_IN_PYTHON = {"decode", "batch_decode", "convert_ids_to_tokens", "dumps", *_SEARCHES}

noted: set[tuple[How, str]] = set()
_recorded: dict[tuple[How, str], int] = {}  # Each was last recorded in this turn.
_is_printing = _is_formatted = False
_is_watching = True


def note(how: How, what: str) -> None:
    if not _is_watching:
        return
    noted.add((how, what))
    if _recorded.get((how, what)) != loop.turns:
        _recorded[how, what] = loop.turns
        loop.record(MadeUpUsed(loop.now_ns, how, what))
    if how == "inspected":
        sys.setprofile(None)
    elif what in (TEXT, TOKENS):
        _start_watching_calls()


def _start_watching_calls() -> None:
    if not any(how == "inspected" for how, _ in noted):
        sys.setprofile(_watch_calls)


def forget() -> None:
    """Begin the next test."""
    global _is_printing, _is_formatted
    sys.setprofile(None)
    noted.clear()
    _recorded.clear()
    _is_printing = _is_formatted = False


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    global _is_watching
    _is_watching = False
    try:
        yield
    finally:
        _is_watching = True


def note_use(how: How, what: str) -> None:
    """Note a use, unless the target makes it. A program may send the model's answer back to the model."""
    if not locations.is_upstream(sys._getframe()):
        note(how, what)


def _watch_calls(frame: FrameType, event: str, function: Any) -> None:
    """See whether the user's code passes a value to a function that reads it unseen, or keeps a formatted copy."""
    global _is_printing, _is_formatted
    caller = frame.f_back if event == "call" else frame
    if caller is None or not locations.is_users_frame(caller) or frame.f_code.co_filename == __file__:
        return
    if function is print:
        _is_printing = event == "c_call"
    if event == "call":
        reads = frame.f_code.co_name in _READERS_IN_PYTHON and not locations.is_users_frame(frame)
    else:
        reads = event == "c_call" and _reads_unseen(function)
    if _is_printing or frame.f_globals.get("__name__") == "logging":
        _is_formatted = False
    elif reads or (_is_formatted and function is not len):
        note("inspected", TEXT if ("got", TEXT) in noted else TOKENS)


def _reads_unseen(function: Any) -> bool:
    return function.__name__ in _READERS_IN_C and not isinstance(function.__self__, list | tuple | bytes)


def _inspecting(method: Callable[..., Any], what: str) -> Callable[..., Any]:
    def inspect(value: Any, *args: Any, **kwargs: Any) -> Any:
        if not (len(args) == 1 and isinstance(args[0], str) and not len(args[0])):  # Any real answer is not empty.
            note_use("inspected", what)
        return pass_on(method, value, *args, **kwargs)

    return inspect


def _formatting(method: Callable[..., str]) -> Callable[..., str]:
    def format(value: Any, *args: Any) -> str:
        global _is_formatted
        _is_formatted |= locations.is_users_frame(sys._getframe(1)) and not _is_printing
        return method(value, *args)

    return format


def _keeping(method: Callable[..., str]) -> Callable[..., "Text"]:
    return lambda value, *args: Text(pass_on(method, value, *args))


class Text(str):
    """This is text that the oracle has made up."""

    def __init__(self, text: str) -> None:
        note_use("got", TEXT)

    def __radd__(self, other: str) -> "Text":
        return Text(str.__add__(other, self))

    def __float__(self) -> float:
        note_use("inspected", TEXT)
        return pass_on(float, plain(self))

    def __int__(self) -> int:
        note_use("inspected", TEXT)
        return pass_on(int, plain(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Text, (plain(self),)


class Token(int):
    """This is a token id that the oracle has made up."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _token, (plain(self),)


def _token(number: int) -> Token:
    note_use("got", TOKENS)
    return Token(number)


class Tokens(list[Token]):
    """These are the token ids of an answer. Their number is real, so only a use of the ids counts."""

    def __init__(self, ids: Iterable[int]) -> None:
        super().__init__(map(Token, ids))
        _start_watching_calls()

    def __iter__(self) -> Iterator[Token]:
        note_use("got", TOKENS)
        return super().__iter__()

    def __getitem__(self, key: Any) -> Any:
        note_use("got", TOKENS)
        return pass_on(super().__getitem__, key)

    def __add__(self, other: Any) -> Any:
        return [*self, *other]

    def __radd__(self, other: Any) -> Any:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokens, ([plain(each) for each in super().__iter__()],)


class FinishReason(str):
    """This is the reason why an answer has ended. A real model might have stopped by itself."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if other == "stop":
            note_use("got", "an answer that the model did not end by itself")
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def plain(value: Any) -> Any:
    return str.__str__(value) if isinstance(value, str) else int.__int__(value)


def _give_methods() -> None:
    comparing = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
    keeping = ("__add__", "__getitem__", "strip", "lstrip", "rstrip")
    of_text = [name for name in vars(str) if not name.startswith("_") and name not in (*keeping, "maketrans")]
    arithmetic = ("__add__", "__sub__", "__mul__", "__mod__", "__floordiv__", "__radd__", "__rsub__", "__bool__")
    for name in (*comparing, "__hash__", "__contains__", "__iter__", *of_text):
        setattr(Text, name, _inspecting(getattr(str, name), TEXT))
    for name in keeping:
        setattr(Text, name, _keeping(getattr(str, name)))
    for name in (*comparing, "__hash__", *arithmetic):
        setattr(Token, name, _inspecting(getattr(int, name), TOKENS))
    for name in (*comparing, "__contains__"):
        setattr(Tokens, name, _inspecting(getattr(list, name), TOKENS))
    for name in ("__str__", "__repr__", "__format__"):
        setattr(Text, name, _formatting(getattr(str, name)))
    Token.__repr__ = _formatting(int.__repr__)  # type: ignore[method-assign]


_give_methods()
