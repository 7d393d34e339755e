"""Decides whose fault an exception is: ours, a user's mock's, the configuration's or the target's."""

import dis
import functools
import gc
import itertools
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType, TracebackType
from typing import Any, NoReturn

from ascendsim.events import Crashed
from ascendsim.guest import places, this
from ascendsim.guest.gaps import OutsideThreadError, Unmodelled, WithheldError, gap
from ascendsim.protocol import MockFailed

_MESSAGE_CHARACTERS = 2000
_RAISE = dis.opmap["RAISE_VARARGS"]
_PASSING_THROUGH = ("guest/imports.py", "guest/coverage.py", "guest/environ.py", "probe/import_hooks.py")
_OUR_MODULES = ("ascendsim.", "ascendsim_backend.")
_transparent: set[CodeType] = set()
_misled: set[CodeType] = set()  # functions that were given a made-up value
configuring = False  # the target is parsing its arguments or checking its config


class RefusalError(Exception):
    """The target's argument parser would print this and exit."""


def transparent(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function of ours that only passes a call on: what fails in it is its caller's doing."""
    _transparent.add(function.__code__)
    return function


def mislead_caller() -> None:
    """If it then raises an exception of its own, that value may be why."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    _misled.update(itertools.islice((code for code in codes if places.place(code.co_filename, 0)), 1))


def fatal_on_error(function: Callable[..., Any]) -> Callable[..., Any]:
    """Reports an exception where it is raised, before the target's clean-up can bury it under another."""

    @functools.wraps(function)
    @transparent
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (Exception, Unmodelled) as error:
            die_of(error)

    return guarded


def die_of(error: BaseException) -> NoReturn:
    report(error, fatal=True)
    this.halt()


def report(error: BaseException, *, fatal: bool) -> None:
    traceback.print_exception(error)
    check_for_gap(error)
    outer = _inside_validation(error)
    refusal = _is_refusal(outer)
    cause = outer if refusal else _unwrapped(outer)
    stack = tuple(filter(None, map(_place, _entries(cause))))
    where, message = places.telling(reversed(stack)), _describe(cause)
    if isinstance(cause, SyntaxError) and cause.filename:
        where = places.place(cause.filename, cause.lineno) or where
    if cause is not outer:
        message += f"\nRaised again as {_describe(outer)}"
    fields = this.thread() or "", fatal, refusal, where, places.scrub(message)[:_MESSAGE_CHARACTERS], stack
    this.emit(Crashed, this.spec.instance, this.spec.name, *fields)


def _describe(error: BaseException) -> str:
    if isinstance(error, RefusalError):
        return str(error)
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    if isinstance(error, AssertionError) and not text and error.__traceback__:
        text = traceback.extract_tb(error.__traceback__)[-1].line or ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _unwrapped(error: BaseException) -> BaseException:
    """A handler that raises an exception of its own hides the line that matters."""
    inner = error.__cause__ or error.__context__
    entries = list(_entries(error))
    if inner and entries and _was_raised(entries[-1]) and any(map(_place, _entries(inner))):
        return _unwrapped(inner)
    return error


def check_for_gap(error: BaseException) -> None:
    """Does not return if the exception, or one that led to it, is not the target's fault."""
    for link in _chain(error):
        entries = list(_entries(link))
        where = places.telling(filter(None, map(_place, reversed(entries))))
        if isinstance(link, Unmodelled):
            gap(link.what, link.where)
        _check_for_mock(link, entries)
        lacking = None if this.spec.run.backend == "npu" else _lacking(link, entries)  # there, nothing is a stand-in
        if what := lacking or _our_fault(link, entries):
            gap(what, where)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """From the first exception to the last."""
    links: list[BaseException] = []
    while error is not None and error not in links:
        links.append(error)
        inner = _inside_validation(error)
        error = inner if inner is not error else error.__cause__ or error.__context__
    return reversed(links)


def _inside_validation(error: BaseException) -> BaseException:
    """pydantic wraps what a config's own check raises."""
    if type(error).__name__ == "ValidationError" and hasattr(error, "errors"):
        for detail in error.errors():
            if isinstance(inner := detail.get("ctx", {}).get("error"), BaseException):
                return _inside_validation(inner)
    return error


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry:
        yield entry
        entry = entry.tb_next


def _place(entry: TracebackType) -> str | None:
    return places.place(entry.tb_frame.f_code.co_filename, entry.tb_lineno)


def _was_raised(entry: TracebackType) -> bool:
    """By a `raise` or an `assert`, not by an operation that went wrong."""
    return entry.tb_frame.f_code.co_code[entry.tb_lasti] == _RAISE


def _check_for_mock(error: BaseException, entries: list[TracebackType]) -> None:
    run = this.spec.run
    for entry in reversed(entries):
        if _place(entry):
            return
        module, filename = entry.tb_frame.f_globals.get("__name__", ""), entry.tb_frame.f_code.co_filename
        for interface, path in run.mocks.items():
            if module.partition(".")[0] == re.split("[.:]", path)[0] != "ascendsim":
                mock_failed(interface, f"{type(error).__name__}: {error} ({filename}:{entry.tb_lineno})")


def mock_failed(interface: str, what: str) -> NoReturn:
    this.emit(MockFailed, interface, what)
    this.halt()


def _lacking(error: BaseException, entries: list[TracebackType]) -> str | None:
    if isinstance(error, WithheldError | OutsideThreadError):
        return str(error.args[-1])
    if isinstance(error, NotImplementedError) and entries and not _was_raised(entries[-1]):  # from torch's dispatcher
        return f"an op on this device: {str(error).partition('. ')[0][:200]}"
    if entries and entries[-1].tb_frame.f_code in _misled and _was_raised(entries[-1]):
        return f"a check of the values of weights or activations: {_describe(error)[:200]}"
    if isinstance(error, MemoryError):
        return "a machine with more memory than this one has free"
    if isinstance(error, ImportError) and error.name and not _is_targets(error.name):
        return f"the package {error.name}, as this target needs it ({str(error).partition(' (/')[0]})"
    if isinstance(error, ImportError) and not error.name and entries and not _place(entries[-1]):
        return f"a package that a library needs here ({' '.join(str(error).split())[:200]})"
    if isinstance(error, AttributeError) and error.name and (owner := _foreign_owner(error.obj)):
        return f"{owner}.{error.name}"
    if "'ascendsim.guest." in str(error) or "<ascendsim.guest." in str(error):
        return f"this use of one of its stand-ins: {type(error).__name__}: {error}"
    call = re.match(r"([\w.<>]+)\(\) (got|takes|missing)", str(error)) if isinstance(error, TypeError) else None
    if call and call[1] in _our_function_names():
        return f"this form of call: {error}"
    return None


def _our_fault(error: BaseException, entries: list[TracebackType]) -> str | None:
    for entry in reversed(entries):  # a library's error belongs to whoever called the library
        code = entry.tb_frame.f_code
        if _place(entry) or code in _transparent or code.co_filename.endswith(_PASSING_THROUGH):
            break
        if folder := next(filter(code.co_filename.startswith, places.our_folders), None):
            if _was_raised(entry):  # as the real thing would
                break
            ours = f"{os.path.relpath(code.co_filename, os.path.join(folder, os.pardir))}:{entry.tb_lineno}"
            return f"this target's way of doing something: {type(error).__name__}: {error} ({ours})"
    return None


def _is_targets(module: str) -> bool:
    return module.partition(".")[0] in map(os.path.basename, places.target_folders)


def _foreign_owner(holder: object) -> str | None:
    """The name of a stand-in, or of a library whose version is our choice and not the target's."""
    if isinstance(holder, ModuleType):
        return None if _is_targets(holder.__name__) else holder.__name__
    kind = holder if isinstance(holder, type) else type(holder)
    return kind.__name__ if kind.__module__.startswith(_OUR_MODULES) else None


def _our_function_names() -> set[str]:
    gc.unfreeze()
    functions = (found for found in gc.get_objects() if type(found) is FunctionType)
    return {found.__qualname__ for found in functions if (found.__module__ or "").startswith(_OUR_MODULES)}


def _is_refusal(error: BaseException) -> bool:
    entries = list(_entries(error))
    if isinstance(error, RefusalError) or (configuring and type(error).__name__ == "ValidationError"):
        return True
    if not entries or not _was_raised(entries[-1]) or not (_place(entries[-1]) or configuring):
        return False
    if configuring or any(map(_constructs_connector, entries)):
        return bool(error.args) or not isinstance(error, AssertionError)
    return isinstance(error, ValueError)


def _constructs_connector(entry: TracebackType) -> bool:
    frame = entry.tb_frame
    bases = type(frame.f_locals.get("self")).__mro__ if frame.f_code.co_name == "__init__" else ()
    return frame.f_code.co_name == "create_connector" or any("ConnectorBase" in base.__name__ for base in bases)
