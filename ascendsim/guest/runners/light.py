"""The `light` runner. The target's worker builds the model and the KV cache; a mock then runs the steps.

There is no input preparation, no forward pass and no graph. The connector is called by the target's own hook driver.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from vllm.distributed import kv_transfer
from vllm.forward_context import set_forward_context
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, AsyncModelRunnerOutput

from ascendsim import mocks
from ascendsim.guest import adapters, blame
from ascendsim.guest.gaps import gap
from ascendsim.guest.npu import streams
from ascendsim.guest.npu.hashed_model import HashedModel
from ascendsim.guest.runners.batch import KVCaches, Requests, Step
from ascendsim.guest.user_parts import part


class _Pending(AsyncModelRunnerOutput):
    def __init__(self, output: Any, finish: Callable[[Any], None] | None) -> None:
        self._output, self._finish, self._ready_ns = output, finish, streams.busy_until_ns

    def get_output(self) -> Any:
        streams.wait_until(self._ready_ns)
        if self._finish:
            self._finish(self._output)
        return self._output

    def get_kv_connector_output(self) -> Any:
        return self._output.kv_connector_output


class _Steps:
    def __init__(self, worker: Any, model: HashedModel) -> None:
        self._worker, self._config, self._model = worker, worker.vllm_config, model
        self._requests = Requests()
        self._output: Any = None

    @functools.cached_property
    def _caches(self) -> KVCaches:
        caches = adapters.kv_caches(self._config)
        if not all(len(pair) == 2 for pair in caches.values()):
            gap("a KV cache that is not a pair of keys and values, in the light runner")
        return caches

    def execute_model(self, scheduled: Any) -> Any:
        hooks = adapters.connector_hooks(self._worker.model_runner, self._config)
        self._requests.follow(scheduled)
        if not scheduled.total_num_scheduled_tokens:
            return hooks.without_forward(scheduled) if hooks else EMPTY_MODEL_RUNNER_OUTPUT
        if hooks is None:
            self._output = _Pending(self._forward(scheduled, None), None)
        else:
            with set_forward_context(None, self._config), hooks.around_forward(scheduled) as results:
                output = self._forward(scheduled, kv_transfer.get_kv_transfer_group())
            output.kv_connector_output = results()
            self._output = _Pending(output, hooks.at_output())
        return None if hasattr(type(self._worker), "sample_tokens") else self.sample_tokens(None)

    def sample_tokens(self, grammar_output: Any) -> Any:
        pending, self._output = self._output, None
        return pending if pending is None or self._config.scheduler_config.async_scheduling else pending.get_output()

    def _forward(self, scheduled: Any, connector: Any) -> Any:
        tokens = dict(scheduled.num_scheduled_tokens)
        step = Step(self._requests, tokens, self._caches, self._model, connector)
        sampled = part("runner", mocks.LightRunner, "execute")(step)
        if not isinstance(sampled, Mapping) or not sampled.keys() <= tokens.keys():
            blame.mock_failed("runner", f"execute() returned {sampled!r}, not a token for each request of the step")
        for name, token in sampled.items():
            self._requests[name].tokens.append(token)
        return adapters.runner_output(
            list(tokens), [[int(sampled[name])] if name in sampled else [] for name in tokens]
        )


def attach(worker: Any, model: HashedModel) -> None:
    steps = _Steps(worker, model)
    worker.execute_model, worker.sample_tokens = steps.execute_model, steps.sample_tokens
    worker.model_runner.profile_run = lambda **options: None
    worker.model_runner.profile_cudagraph_memory = lambda: 0
    adapters.bypass_compiler(worker.model_runner.get_model())
    worker.compile_or_warm_up_model = adapters.no_compilation_time
