"""This module watches a worker's calls."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from ascendsim.guest.instrument import step_runner
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.upstream import after, probe
from ascendsim.guest.instrument.wrapping import Around, guard_worker, guard_wrapper
from ascendsim_backend.probe import faults
from ascendsim_backend.probe.profiling import Recorder

_on_worker: Callable[[Any], None] = lambda worker: None  # noqa: E731
_around_call: Around = lambda name, arguments: contextlib.nullcontext()  # noqa: E731


def tell_device(on_worker: Callable[[Any], None], around_call: Around) -> None:
    """Let a device see each new worker, and each call of it."""
    global _on_worker, _around_call
    _on_worker, _around_call = on_worker, around_call


def _counter() -> Any:
    from ascendsim_backend.probe.counting import StepCounter  # It imports torch.

    return StepCounter()


def watch(module: Any, logs: str) -> None:
    def made(wrapper: Any) -> None:
        recorder = Recorder(logs) if run_spec().watch.profile and not wrapper.worker.rank else None

        counter = _counter() if run_spec().watch.sites and not run_spec().watch.profile else None

        @contextlib.contextmanager
        def around(name: str, arguments: tuple[Any, ...]) -> Iterator[None]:
            if recorder and name == "execute_model":
                recorder.before_step(arguments[0])
            began_s = time.monotonic()
            with (
                _around_call(name, arguments),
                counter.around(name, arguments) if counter else contextlib.nullcontext(),
            ):
                yield
            for fault in faults.lasting("slow-worker") if name == "execute_model" else ():
                if (fault.instance, fault.worker) == (this_process().spec.instance, wrapper.worker.rank):
                    time.sleep((fault.factor - 1) * (time.monotonic() - began_s))

        _on_worker(wrapper.worker)
        after(wrapper.worker, "load_model", step_runner.wrap)
        guard_worker(wrapper, around)

    if probe(probe(module, "WorkerWrapperBase"), "__module__") == module.__name__:
        guard_wrapper(module.WorkerWrapperBase, made)
