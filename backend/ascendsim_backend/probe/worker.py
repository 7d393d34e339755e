"""This module watches a worker's calls."""

import contextlib
from collections.abc import Callable
from typing import Any

from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.wrapping import Around, after, guard_worker, make_fatal
from ascendsim_backend.probe.profiling import Recorder

_on_worker: Callable[[Any], None] = lambda worker: None  # noqa: E731
_around_call: Around = lambda name, arguments: contextlib.nullcontext()  # noqa: E731


def tell_device(on_worker: Callable[[Any], None], around_call: Around) -> None:
    """Let a device see each new worker, and each call of it."""
    global _on_worker, _around_call
    _on_worker, _around_call = on_worker, around_call


def watch(module: Any, logs: str) -> None:
    def made(wrapper: Any) -> None:
        recorder = Recorder(logs) if run_spec().watch.profile and not wrapper.worker.rank else None

        def around(name: str, arguments: tuple[Any, ...]) -> contextlib.AbstractContextManager[Any]:
            if recorder and name == "execute_model":
                recorder.before_step(arguments[0])
            return _around_call(name, arguments)

        _on_worker(wrapper.worker)
        guard_worker(wrapper, around)

    if getattr(getattr(module, "WorkerWrapperBase", None), "__module__", None) == module.__name__:
        after(module.WorkerWrapperBase, "init_worker", made)
        make_fatal(module.WorkerWrapperBase, "init_worker")
