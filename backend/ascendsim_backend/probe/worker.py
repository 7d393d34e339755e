"""Watches a worker's calls."""

import contextlib
from collections.abc import Callable
from typing import Any

from ascendsim.guest import this
from ascendsim.guest.wrapping import Around, after, guard_worker, make_fatal
from ascendsim_backend.probe.profiling import Recorder

# For a device that has to know what the worker is doing.
on_worker: Callable[[Any], None] = lambda worker: None  # noqa: E731
around_call: Around = lambda name, arguments: contextlib.nullcontext()  # noqa: E731


def watch(module: Any, logs: str) -> None:
    def made(wrapper: Any) -> None:
        recorder = Recorder(logs) if this.spec.run.watch.profile and not wrapper.worker.rank else None

        def around(name: str, arguments: tuple[Any, ...]) -> contextlib.AbstractContextManager[Any]:
            if recorder and name == "execute_model":
                recorder.before_step(arguments[0])
            return around_call(name, arguments)

        on_worker(wrapper.worker)
        guard_worker(wrapper, around)

    if getattr(getattr(module, "WorkerWrapperBase", None), "__module__", None) == module.__name__:
        after(module.WorkerWrapperBase, "init_worker", made)
        make_fatal(module.WorkerWrapperBase, "init_worker")
