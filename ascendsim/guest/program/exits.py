"""This module ends a process of a user's own program as Python would, whatever its main function does."""

import atexit
import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ascendsim.events import ProgramFailed
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution, imports
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import Unmodelled
from ascendsim.guest.program import children
from ascendsim.protocol.programs import MAIN


def run(main: Callable[[], object]) -> NoReturn:
    """Run the function, and end the process with its exit code. Only the first process's error is the program's."""
    code, where, text = 0, None, None
    try:
        main()
    except SystemExit as request:
        code, where = _code_of(request), attribution.failure_of(request).where
    except Unmodelled:  # The gap has been reported.
        code = 1
    except BaseException as error:
        attribution.check_for_gap(error)
        for watcher in attribution.error_watchers:
            watcher(error)
        attribution.print_for_the_user(error)
        failure = attribution.failure_of(error)
        code, where, text = 1, failure.target_line or failure.where, failure.error
    if code and this_process().spec.name == MAIN:
        loop.record(ProgramFailed(loop.now_ns, code, where, text))
    children.finish(code)


def _code_of(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return (request.code or 0) % 256
    print(request.code, file=sys.stderr)
    return 1


def _register(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
    children.at_exit.append(functools.partial(function, *args, **kwargs))
    return function


def _unregister(function: Callable[..., Any]) -> None:
    for each in [each for each in children.at_exit if getattr(each, "func", None) == function]:
        children.at_exit.remove(each)


def install() -> None:
    imports.provide_to_users(atexit, register=_register, unregister=_unregister)
