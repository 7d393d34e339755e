"""This module holds what the controller and the workers have in common."""

import contextlib
import importlib.metadata
import importlib.util
import inspect
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import pytest
from _pytest.assertion.rewrite import AssertionRewritingHook

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution, imports, upstream
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import Unmodelled
from ascendsim.protocol.programs import MAIN, PROGRAM, Failure

# The fork server has its own handler for crashes, and it has imported some libraries that are also plugins.
_OUR_WORDS = ("-p", "no:faulthandler", "-W", "ignore:Module already imported:pytest.PytestAssertRewriteWarning")


def _halt() -> NoReturn:
    """Let a gap end only the test, as long as this process has started no instance. That saves a new process."""
    spec = this_process().spec
    if loop.on_main_thread() and (spec.instance, spec.name) == (PROGRAM, MAIN):
        raise Unmodelled("a gap in ascendsim", None)
    loop.park()


def failure_of(call: Any, item: Any = None) -> Failure | None:
    """Return what has ended a phase of a test, or the collection of a file. If that is a gap of ours, report it."""
    if call.excinfo is None:
        return None
    error = call.excinfo.value
    if isinstance(error, pytest.Collector.CollectError) and error.__cause__:
        error = error.__cause__
    if not isinstance(error, Unmodelled):
        with contextlib.suppress(Unmodelled):
            attribution.check_for_gap(error)
    function = inspect.unwrap(getattr(item, "function", None))  # type: ignore[arg-type]
    return attribution.failure_of(error, getattr(function, "__code__", None))


def _without_lost_plugins() -> Iterator[str]:
    """Turn off a plugin of the user's package if the target's own version of that package lacks it."""
    for distribution in importlib.metadata.distributions():
        for plugin in distribution.entry_points.select(group="pytest11"):
            if plugin.module.partition(".")[0] in sys.modules and not importlib.util.find_spec(plugin.module):
                yield from ("-p", f"no:{plugin.name}")


def run_pytest(words: Sequence[str], plugin: object) -> NoReturn:
    execute = AssertionRewritingHook.exec_module

    def exec_module(hook: Any, module: Any) -> None:
        """pytest's own import hook comes before ours, and would leave a test on the real clock."""
        module.__builtins__ = imports.USERS_BUILTINS
        attribution.pass_on(execute, hook, module)

    AssertionRewritingHook.exec_module = exec_module  # type: ignore[assignment, method-assign]
    for module in (attribution, imports, upstream, sys.modules[__name__]):
        vars(module)["__tracebackhide__"] = True  # Their functions only pass a call on.
    vars(this_process())["halt"] = _halt
    sys.argv = ["pytest", *words]
    raise SystemExit(int(pytest.main([*_OUR_WORDS, *_without_lost_plugins(), *words], [plugin])))
