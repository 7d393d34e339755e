"""This module puts a worker's model runner behind `StepRunner`, and the user's wrapper around that.

vLLM gives a step's output from `execute_model` or from `sample_tokens`, either at once or as an object to wait on.
"""

import functools
from collections.abc import Callable
from typing import Any

from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import assign, has, patch, probe
from ascendsim.guest.instrument.user_mocks import build_mock
from ascendsim.interfaces import StepRunner

_WAIT = "_ascendsim_wait"


class _OwnRunner:
    """This `StepRunner` is the worker's own. The user's wrapper gets it."""

    def __init__(self, execute_model: Callable[[Any], Any]) -> None:
        self._execute_model = execute_model
        self.results: list[Any] = []

    def execute(self, step: Any) -> None:
        self.results.append(pass_on(self._execute_model, step))

    def output(self, step: Any) -> Any:
        return pass_on(vars(step)[_WAIT])


class _Worker:
    """This class has the two methods that the engine calls."""

    def __init__(self, worker: Any) -> None:
        self._own, self._sample_tokens = _OwnRunner(worker.execute_model), probe(worker, "sample_tokens")
        self._wrapper: StepRunner = build_mock("wrapper", ("execute", "output"), self._own)
        self._step: Any = None
        self._execute_model = worker.execute_model
        self._is_warming_up = False

    def warm_up(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Keep the steps of the warm-up from the wrapper. They have no requests, and nobody asks for their outputs."""
        self._is_warming_up = True
        try:
            return method(*args, **kwargs)
        finally:
            self._is_warming_up = False

    def execute_model(self, scheduler_output: Any) -> Any:
        if self._is_warming_up:
            return pass_on(self._execute_model, scheduler_output)
        self._step = scheduler_output
        self._wrapper.execute(scheduler_output)
        if len(self._own.results) != 1:
            attribution.mock_failed("wrapper", "execute() has to pass each step on, exactly once")
        return self._through_wrapper(self._own.results.pop())

    def sample_tokens(self, *args: Any, **kwargs: Any) -> Any:
        assert self._sample_tokens
        return self._through_wrapper(pass_on(self._sample_tokens, *args, **kwargs))

    def _through_wrapper(self, result: Any) -> Any:
        if result is None or self._is_warming_up:
            return result
        is_async = has(result, "get_output")
        vars(self._step)[_WAIT] = functools.cache(result.get_output) if is_async else lambda: result
        if not is_async:
            return self._output(self._step)
        assign(result, "get_output", functools.partial(self._output, self._step))
        return result

    def _output(self, step: Any) -> Any:
        output = self._wrapper.output(step)
        if not has(output, "sampled_token_ids"):
            attribution.mock_failed("wrapper", f"output() returned {output!r:.80}, not a ModelRunnerOutput")
        vars(step).pop(_WAIT, None)  # The step must not keep the device's buffers alive.
        return output


def wrap(worker: Any) -> None:
    """Call this once the worker has its model runner."""
    if "wrapper" in run_spec().mocks:
        wrapped = _Worker(worker)
        patch(worker, "compile_or_warm_up_model", wrapped.warm_up)
        for name in ("execute_model", "sample_tokens"):
            if has(worker, name):
                assign(worker, name, getattr(wrapped, name))
