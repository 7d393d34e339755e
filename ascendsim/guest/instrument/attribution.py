"""This module decides whose fault an exception is: ours, a user's mock's, the configuration's or the target's."""

import contextlib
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
from typing import Any, NoReturn, TypeVar

from ascendsim.events import Crashed, Topic
from ascendsim.guest.instrument import locations, topics
from ascendsim.guest.instrument.process_context import OutsideThreadError, run_spec, this_process
from ascendsim.guest.instrument.unsupported import Unmodelled, WithheldError, unsupported
from ascendsim.protocol import known_messages
from ascendsim.protocol.messages import MockFailed
from ascendsim.protocol.programs import Failure

_MESSAGE_CHARACTERS = 2000
_RAISE = dis.opmap["RAISE_VARARGS"]
_OUR_MODULES = ("ascendsim.", "ascendsim_backend.")
_EMULATED = "_ascendsim_emulated"
_ABSENT = "_ascendsim_absent"
_REPORTED = "_ascendsim_reported"
_misled: dict[CodeType, str] = {}  # These functions of the target got an answer that a server would not give.
_got_guessed_shape: dict[CodeType, str] = {}  # These functions of the target were given a result of this op.
_NEAREST_CALLERS = 3
_QUANTISATION_PARTS = ("scale", "offset", "quant_bias")
_configuring = _is_the_users_process = False
error_watchers: list[Callable[[BaseException], None]] = []  # They get each exception that the target reports.

Result = TypeVar("Result")
Error = TypeVar("Error", bound=BaseException)


class RefusalError(Exception):
    """The target's argument parser would print this and exit."""


def emulated(error: Error) -> Error:
    """Mark an exception of ours as one that the real library would raise too. It is then the caller's fault."""
    setattr(error, _EMULATED, True)
    return error


def absent(error: Error) -> Error:
    """Mark an exception of ours that says that a name is missing, where the real library lacks that name too."""
    setattr(error, _ABSENT, True)
    return emulated(error)


def pass_on(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Pass a call of the target's on. If it fails, that is the target's fault. So none of our logic belongs in it."""
    return function(*args, **kwargs)


class KernelInputError(RuntimeError):
    """The device or a native op refuses a call, as the real one would."""


def refuse_call(reason: str) -> NoReturn:
    raise emulated(KernelInputError(reason))


def missing_name(name: str, ours: str | None) -> str:
    return f"a target without {name}, which upstream may have renamed or moved. Adapt {ours}"


def name_of(owner: object) -> str:
    return owner.__name__ if isinstance(owner, type | ModuleType) else type(owner).__name__


def begin_configuring() -> None:
    """Note that the target starts to parse its arguments and to check its config."""
    global _configuring
    _configuring = True


def end_configuring() -> None:
    global _configuring
    _configuring = False


def is_configuring() -> bool:
    return _configuring


def mark_caller_misled(lacking: str) -> None:
    """Note that the target's calling function got a made-up answer, because we lack something.

    If that function then raises, the answer may be why.
    """
    _misled.update(dict.fromkeys(itertools.islice(_callers(), 1), lacking))


def mark_callers_got_guessed_shape(op: str) -> None:
    _got_guessed_shape.update(dict.fromkeys(itertools.islice(_callers(), _NEAREST_CALLERS), op))


def _callers() -> Iterator[CodeType]:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return (code for code in codes if locations.target_location(code.co_filename, 0))


def fatal_on_error(function: Callable[..., Any]) -> Callable[..., Any]:
    """Report an exception where it is raised, before the target's clean-up can bury it under another."""

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return pass_on(function, *args, **kwargs)
        except (Exception, Unmodelled) as error:
            if not _is_the_users_process:
                die_of(error)
            report_once(error)
            raise

    return guarded


def pass_errors_to_the_user() -> None:
    """Let this process outlive its instances. A user's own program gets their exceptions, as it would without us."""
    global _is_the_users_process
    _is_the_users_process = True


def is_the_users_process() -> bool:
    return _is_the_users_process


def report_once(error: BaseException) -> None:
    """Report an exception that ends an instance, and that goes on to the user's own code."""
    if not any(hasattr(link, _REPORTED) for link in _chain(error)):
        setattr(error, _REPORTED, True)
        check_for_gap(error)
        _emit(error, fatal=True)


@contextlib.contextmanager
def printing_errors() -> Iterator[None]:
    """Print an exception of the user's own code, and go on."""
    try:
        yield
    except Exception as error:
        check_for_gap(error)
        print_for_the_user(error)


def print_for_the_user(error: BaseException) -> None:
    """Print a traceback as Python would, without our own frames."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = (frame for frame in shown.stack if not locations.our_location(frame.filename, 0))
    print(*shown.format(), sep="", end="", file=sys.stderr)


def die_of(error: BaseException) -> NoReturn:
    report(error, fatal=True)
    this_process().halt()


def report(error: BaseException, *, fatal: bool) -> None:
    traceback.print_exception(error)
    check_for_gap(error)
    is_users_thread = _is_the_users_process and any(locations.is_users_frame(each.tb_frame) for each in _entries(error))
    if not is_users_thread:
        _emit(error, fatal=fatal)


def _emit(error: BaseException, *, fatal: bool) -> None:
    outer = _inside_validation(error)
    refusal = _is_refusal(outer)
    cause = outer if refusal else _unwrapped(outer)
    for watcher in error_watchers:
        watcher(cause)
    stack = tuple(filter(None, map(_location, _entries(cause))))
    where, message = locations.first_relevant(reversed(stack)), _describe(cause)
    if isinstance(cause, SyntaxError) and cause.filename:
        where = locations.target_location(cause.filename, cause.lineno) or where
    if cause is not outer:
        message += f"\nRaised again as {_describe(outer)}"
    message, code = locations.strip_scratch_path(message)[:_MESSAGE_CHARACTERS], getattr(cause, "errno", None)
    process = this_process()
    process.emit(
        Crashed,
        instance=process.spec.instance,
        process=process.spec.name,
        thread=process.thread_name() or "",
        fatal=fatal,
        deliberate=refusal,
        where=where,
        message=message,
        stack=stack,
        errno=code if isinstance(code, int) else None,
        topic=_topic(cause),
    )


def described(error: BaseException) -> tuple[str, str | None]:
    """Return an exception's type and text, and the target's line that has raised it."""
    return _describe(error), locations.first_relevant(filter(None, map(_location, reversed([*_entries(error)]))))


def failure_of(error: BaseException, function: CodeType | None = None) -> Failure:
    """Describe an exception that has ended a user's own program, or a test that has this function."""
    entries = list(_entries(error))
    own = [each for each in entries if locations.is_users_frame(each.tb_frame)]
    inner = entries[entries.index(own[-1]) :] if own else entries
    where = f"{os.path.relpath(own[-1].tb_frame.f_code.co_filename)}:{own[-1].tb_lineno}" if own else None
    line = next((each.tb_lineno for each in own if each.tb_frame.f_code is function), 0)
    target_line = locations.first_relevant(filter(None, map(_location, reversed(inner))))
    return Failure(locations.strip_scratch_path(_describe(error))[:_MESSAGE_CHARACTERS], where, line, target_line)


def _topic(error: BaseException) -> Topic | None:
    if isinstance(error, KernelInputError):
        return "kernel-input"
    return "arguments" if isinstance(error, RefusalError) else topics.topic_of(error, list(_entries(error)))


def _describe(error: BaseException) -> str:
    if isinstance(error, RefusalError | KernelInputError):
        return str(error)
    text = error.msg if isinstance(error, SyntaxError) else str(error).strip()
    if isinstance(error, AssertionError) and not text and error.__traceback__:
        text = traceback.extract_tb(error.__traceback__)[-1].line or ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _unwrapped(error: BaseException) -> BaseException:
    """Return the exception that a handler caught, if the handler raised its own.

    The first one has the line that matters.
    """
    inner = error.__cause__ or error.__context__
    entries = list(_entries(error))
    if inner and entries and _was_raised(entries[-1]) and any(map(_location, _entries(inner))):
        return _unwrapped(inner)
    return error


def check_for_gap(error: BaseException) -> None:
    """Stop the thread if the exception, or one that led to it, is not the target's fault."""
    for link in _chain(error):
        entries = list(_entries(link))
        where = locations.first_relevant(filter(None, map(_location, reversed(entries))))
        if isinstance(link, Unmodelled):
            unsupported(link.what, link.where)
        _check_for_mock(link, entries)
        lacking = None if run_spec().backend == "npu" else _lacking(link, entries)  # there, nothing is a stand-in
        if lacking:
            unsupported(lacking, where)
        if ours := _our_place(link, entries):
            if name := _moved_name(link):
                unsupported(missing_name(name, ours), where)
            what = f"this case. The error is in ascendsim's own code: {_describe(link)} ({ours})"
            unsupported(what, where, "".join(traceback.format_exception(link, chain=False)))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the chain of exceptions, from the first that was raised to the last."""
    links: list[BaseException] = []
    while error is not None and error not in links:
        links.append(error)
        inner = _inside_validation(error)
        error = inner if inner is not error else error.__cause__ or error.__context__
    return reversed(links)


def _inside_validation(error: BaseException) -> BaseException:
    """Return the exception that a config's own check raised, if pydantic has wrapped it."""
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


def _location(entry: TracebackType) -> str | None:
    return locations.target_location(entry.tb_frame.f_code.co_filename, entry.tb_lineno)


def _was_raised(entry: TracebackType) -> bool:
    """Return whether a `raise` or an `assert` started the exception here, and not an operation that went wrong."""
    return entry.tb_frame.f_code.co_code[entry.tb_lasti] == _RAISE


def _check_for_mock(error: BaseException, entries: list[TracebackType]) -> None:
    run = run_spec()
    for entry in reversed(entries):
        if _location(entry):
            return
        module, filename = entry.tb_frame.f_globals.get("__name__", ""), entry.tb_frame.f_code.co_filename
        for interface, path in run.mocks.items():
            if module.partition(".")[0] == re.split("[.:]", path)[0] != "ascendsim":
                mock_failed(interface, f"{type(error).__name__}: {error} ({filename}:{entry.tb_lineno})")


def mock_failed(interface: str, what: str) -> NoReturn:
    this_process().emit(MockFailed, interface=interface, what=what)
    this_process().halt()


def _lacking(error: BaseException, entries: list[TracebackType]) -> str | None:
    if _is_absent_for_real(error) or _is_absent_for_real(error.__cause__ or error.__context__):
        return None
    if isinstance(error, WithheldError | OutsideThreadError):
        return str(error.args[-1])
    if isinstance(error, NotImplementedError) and entries and not _was_raised(entries[-1]):  # from torch's dispatcher
        return f"an op on this device: {str(error).partition('. ')[0][:200]}"
    if isinstance(error, RuntimeError) and known_messages.MOVES_PARAMETER_DATA.found_in(error):
        return "moving a parameter's `data` between the device and the host"
    if entries and entries[-1].tb_frame.f_code in _misled and _was_raised(entries[-1]):
        return f"{_misled[entries[-1].tb_frame.f_code]}: {_describe(error)[:200]}"
    nearest = [entry.tb_frame.f_code for entry in entries if _location(entry)][-2:]
    op = next(filter(None, map(_got_guessed_shape.get, nearest)), None)
    if op and isinstance(error, RuntimeError | ValueError | IndexError | AssertionError):
        return f"the result of {op}, whose shapes are not published: {_describe(error)[:200]}"
    if isinstance(error, FileNotFoundError) and _is_on_the_server(error.filename):
        return f"the file {error.filename}, which is not on this machine"
    if entries and _was_raised(entries[-1]) and known_messages.ASKS_TO_INSTALL.found_in(error):
        return f"a package that the server may have: {_describe(error)[:200]}"
    if isinstance(error, MemoryError) or known_messages.NO_HOST_MEMORY.found_in(error):
        return "a machine with more memory than this one has free"
    if isinstance(error, ImportError) and error.name and not _is_targets(error.name):
        return f"the package {error.name}, as this target needs it ({str(error).partition(' (/')[0]})"
    if isinstance(error, ImportError) and not error.name and entries and not _location(entries[-1]):
        return f"a package that a library needs here ({' '.join(str(error).split())[:200]})"
    if isinstance(error, AttributeError) and error.name and (owner := _foreign_owner(error.obj)):
        return ". ".join([f"{owner}.{error.name}", *getattr(error, "__notes__", ())])
    if isinstance(error, AttributeError) and run_spec().quantisation and _lacks_a_quantisation_part(error):
        return f"a guess of which layers are quantised ({error}). Give the model's own folder, with `--model`"
    if known_messages.NAMES_A_STAND_IN.found_in(error):
        return f"this use of one of its stand-ins: {type(error).__name__}: {error}"
    call = known_messages.WRONG_ARGUMENTS.found_in(error) if isinstance(error, TypeError) else None
    if call and call[1] in _our_function_names():
        return f"this form of call: {error}"
    return None


def _is_absent_for_real(error: BaseException | None) -> bool:
    """Return whether the exception is about something that the target's own image lacks too."""
    if isinstance(error, ModuleNotFoundError) and error.name == "mooncake":
        return run_spec().mooncake is None
    return hasattr(error, _ABSENT)


def _lacks_a_quantisation_part(error: AttributeError) -> bool:
    is_layer = "quant_method" in getattr(error.obj, "__dict__", {})
    return is_layer and any(part in (error.name or "") for part in _QUANTISATION_PARTS)


def _our_place(error: BaseException, entries: list[TracebackType]) -> str | None:
    """Return our line, if the exception is our fault.

    The innermost frame that is ours or the target's decides. A library's error belongs to its caller.
    """
    if hasattr(error, _EMULATED):
        return None
    for entry in reversed(entries):
        code = entry.tb_frame.f_code
        if _location(entry) or code is pass_on.__code__ or locations.is_users_frame(entry.tb_frame):
            return None
        if ours := locations.our_location(code.co_filename, entry.tb_lineno):
            return ours
    return None


def _moved_name(error: BaseException) -> str | None:
    """Return the name of the target's that our code has not found, if that is what the exception says."""
    if isinstance(error, AttributeError) and error.name and error.obj is not None:
        kind = error.obj if isinstance(error.obj, type) else type(error.obj)
        module = error.obj.__name__ if isinstance(error.obj, ModuleType) else kind.__module__
        return f"{name_of(error.obj)}.{error.name}" if _is_targets(module) else None
    if isinstance(error, ImportError) and error.name and _is_targets(error.name):
        return f"a name that we import ({str(error).partition(' (/')[0]})"
    return None


def _is_on_the_server(path: object) -> bool:
    """Return whether a path is neither the target's nor the run's. Then a real server may well have it."""
    is_absolute = isinstance(path, str) and os.path.isabs(path)
    return is_absolute and not locations.in_scratch(str(path)) and not locations.target_location(str(path), 0)


def _is_targets(module: str) -> bool:
    return module.partition(".")[0] in map(os.path.basename, locations.target_folders())


def _foreign_owner(holder: object) -> str | None:
    """Return the name of the holder, if it is a stand-in or a library whose version ascendsim chose."""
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
    if isinstance(error, RefusalError) or (_configuring and type(error).__name__ == "ValidationError"):
        return True
    if not entries or not _was_raised(entries[-1]) or not (_location(entries[-1]) or _configuring):
        return False
    if _configuring or any(map(topics.constructs_connector, entries)):
        return bool(error.args) or not isinstance(error, AssertionError)
    return isinstance(error, ValueError) or (isinstance(error, NotImplementedError) and bool(error.args))
