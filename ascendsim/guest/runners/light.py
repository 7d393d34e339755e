"""In the `light` runner, the target's worker builds the model and the KV cache. A mock then runs the steps.

There is no input preparation, no forward pass and no graph. The connector is called by the target's own hook driver.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from vllm.distributed import kv_transfer, parallel_state
from vllm.forward_context import set_forward_context
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, AsyncModelRunnerOutput, DraftTokenIds

from ascendsim import mocks
from ascendsim.guest.compat import adapters, connector_hooks
from ascendsim.guest.eventloop import loop, thread_switches
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import assign, has, probe, require
from ascendsim.guest.instrument.user_mocks import mock_method
from ascendsim.guest.model import embeddings, images
from ascendsim.guest.model.choices import Place
from ascendsim.guest.model.costs import PassCosts
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners import light_costs, masks, steps
from ascendsim.guest.runners.batch import Request, Requests, Sampled, Step
from ascendsim.guest.shims.distributed import groups
from ascendsim.protocol import oracle


class _Pending(AsyncModelRunnerOutput):
    """This output is ready when the device has finished its step."""

    def __init__(self, output: Any, finish: Callable[[Any], None] | None) -> None:
        self._output, self._finish, self._ready_ns = output, finish, npu.timeline.busy_until_ns

    def get_output(self) -> Any:
        npu.timeline.settle(self._ready_ns)
        npu.timeline.count("syncs", "output")
        if self._finish:
            self._finish(self._output)
        return self._output

    def get_kv_connector_output(self) -> Any:
        return self._output.kv_connector_output


require(AsyncModelRunnerOutput, "get_output")


class LightRunner:
    """This class replaces the methods of a worker that run steps."""

    def __init__(
        self, worker: Any, ledger: Ledger, costs: PassCosts, encoder_cache: embeddings.EncoderCache | None
    ) -> None:
        self._worker, self._config, self._ledger, self._costs = worker, worker.vllm_config, ledger, costs
        self._encoder_cache = encoder_cache
        self._requests = Requests(ledger, self._config)
        self._sets_the_pace = this_process().spec.instance not in run_spec().followed  # Otherwise real ranks do.
        self._output: Any = None
        self._sampled: Sampled = {}
        self._drafts: dict[str, list[int]] = {}
        self._unheard = 0  # steps whose tokens the last pipeline stage has yet to tell us
        assign(worker, "execute_model", self.execute_model)
        for name in ("sample_tokens", "take_draft_token_ids", "execute_dummy_batch"):
            if has(worker, name):
                assign(worker, name, getattr(self, name))
        assign(worker.model_runner, "profile_run", lambda *args, **options: light_costs.profile(self._config))
        if has(worker.model_runner, "profile_cudagraph_memory"):
            assign(worker.model_runner, "profile_cudagraph_memory", lambda: 0)
        adapters.bypass_compiler(worker.model_runner.get_model())
        assign(worker, "compile_or_warm_up_model", self._warm_up)

    def _warm_up(self) -> Any:
        light_costs.capture_graphs(self._config)
        return adapters.no_compilation_time()

    def on_kv_cache(self) -> None:
        if any(layer.spec.is_prefetched for layer in self._ledger.layers):
            unsupported("KV that the model's own pass fetches, on the light runner. Use the real one")
        steps.watch_connector()

    @functools.cached_property
    def _layers_are_alike(self) -> bool:
        """Return whether nobody acts at each layer: neither a mock of the user's, nor the connector."""
        return "runner" not in run_spec().mocks and not steps.has_layer_hooks()

    def execute_model(self, scheduled: Any) -> Any:
        runner = self._worker.model_runner
        connector = connector_hooks.kv_hooks(runner, self._config)
        self._follow(scheduled)
        if not scheduled.total_num_scheduled_tokens:
            output = connector.without_forward(scheduled) if connector else EMPTY_MODEL_RUNNER_OUTPUT
            return connector_hooks.without_encoding(runner, scheduled, output)
        if self._encoder_cache is not None:
            encoded = connector_hooks.encoding(runner, scheduled, self._encoder_cache, lambda: self._encode(scheduled))
        if self._encoder_cache is not None and connector_hooks.only_encodes(runner):
            output = connector_hooks.encoder_output(scheduled)
            assign(output, "ec_connector_output", encoded)
            return output
        if self._sets_the_pace:
            light_costs.prepare()
        self._step_together()
        if connector is None:
            output = self._forward(scheduled, None)
        else:
            with set_forward_context(None, self._config), connector.around_forward(scheduled) as results:
                output = self._forward(scheduled, kv_transfer.get_kv_transfer_group())
            assign(output, "kv_connector_output", results())
        if self._encoder_cache is not None and has(output, "ec_connector_output"):
            assign(output, "ec_connector_output", encoded)
        self._output = _Pending(output, connector.at_output() if connector else None)
        return None if has(type(self._worker), "sample_tokens") else self.sample_tokens(None)

    def sample_tokens(self, grammar_output: Any) -> Any:
        pending, self._output = self._output, None
        if pending is not None:
            if due := masks.masks_in(grammar_output, self._drafts):
                self._follow_grammars(due)
            self._keep_samples()
        return pending if pending is None or self._config.scheduler_config.async_scheduling else pending.get_output()

    def _follow_grammars(self, due: masks.Masks) -> None:
        """Choose tokens again, under the scheduler's masks. The step's output has the same lists of tokens."""
        vocabulary = self._config.model_config.get_vocab_size()
        for row in (each for each in self._ledger.rows if each.name in self._sampled):
            place = Place(row, row.length - 1, row.spoilt)
            if (mask := masks.mask_of(place, due)) is not None:
                self._sampled[row.name][1][-1] = place.choose(mask[:vocabulary])

    def _keep_samples(self) -> None:
        stages = self._ledger.stages
        self._requests.extend(self._sampled)
        if stages.index < stages.count - 1:
            self._unheard += 1
        elif stages.count > 1:
            stages.post(self._sampled, range(stages.count - 1), "tokens")

    def take_draft_token_ids(self) -> Any:
        count = self._config.speculative_config.num_speculative_tokens
        return DraftTokenIds(list(self._sampled), [[oracle.DRAFT] * count for _ in self._sampled])

    def execute_dummy_batch(self) -> None:
        self._step_together()
        self._costs.end_dummy()

    def _step_together(self) -> None:
        """Wait for the other data-parallel ranks. The experts are spread over the ranks, so no rank can step alone."""
        if self._config.parallel_config.data_parallel_size > 1 and self._sets_the_pace:
            npu.timeline.settle()
            ready_ns = max(npu.timeline.busy_until_ns, loop.now_ns)
            npu.timeline.wait_for_others(max(groups.of(parallel_state.get_dp_group().cpu_group).exchange(ready_ns)))

    def _follow(self, scheduled: Any) -> None:
        """Apply what the scheduler says about requests, blocks and images."""
        requests, stages = self._requests, self._ledger.stages
        cached, self._drafts = scheduled.scheduled_cached_reqs, masks.drafts_in(scheduled)
        needs = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        while self._unheard and any(len(requests[name].tokens) <= computed for name, computed in needs.items()):
            self._unheard -= 1
            requests.extend(stages.take(stages.count - 1, "tokens"))
        requests.follow(scheduled)
        if self._config.speculative_config:  # a scheduler that runs ahead takes every draft in flight as accepted
            for name in needs:
                requests[name].computed = min(requests[name].computed, len(requests[name].tokens) - 1)
        for source, destination in probe(scheduled, "kv_cache_block_copies") or ():
            for cache in (cache for layer in self._ledger.layers for cache in layer.caches):
                cache.copy_block(source, destination)
        for identifier in scheduled.free_encoder_mm_hashes if self._encoder_cache else ():
            (self._encoder_cache or {}).pop(identifier, None)

    def _encode(self, scheduled: Any) -> Iterator[str]:
        """Encode the step's images, and yield the identifier of each."""
        assert self._encoder_cache is not None
        model = self._config.model_config
        widths = probe(probe(self._config, "ec_transfer_config"), "mm_encoder_output_widths") or {}
        for name, indices in scheduled.scheduled_encoder_inputs.items():
            for image in (self._requests[name].images[index] for index in indices):
                width = widths.get(image.modality, model.get_hidden_size())
                self._encoder_cache.encode(image.identifier, len(images.rows_of(image)), width, model.dtype)
                yield image.identifier

    def _tokens_of(self, request: Request, span: range) -> list[int]:
        """Return a request's tokens at some positions. An image's rows are read from its embedding."""
        tokens = request.tokens[span.start : span.stop]
        for image in request.images if self._ledger.stages.index == 0 else ():
            if wanted := [(index, row) for index, row in enumerate(images.rows_of(image)) if row in span]:
                embedding = (self._encoder_cache or {}).get(image.identifier)
                ids = None if embedding is None else embeddings.ids_in(embedding)
                for index, row in wanted:  # a missing embedding leaves the placeholder, and so changes the tokens
                    tokens[row - span.start] = tokens[row - span.start] if ids is None else int(ids[index])
        return tokens

    def _forward(self, scheduled: Any, connector: Any) -> Any:
        """Run the mock on one step, and return vLLM's `ModelRunnerOutput`."""
        step = Step(self._requests, scheduled, self._ledger, self._costs, connector)
        step.begin(self._tokens_of)
        if self._layers_are_alike and not thread_switches.is_enabled():
            step.shorten()
        if self._sets_the_pace:
            light_costs.launch_forward(self._config, scheduled, self._costs.layers)
        last = mock_method("runner", mocks.LightRunner, "execute")(step)
        if not isinstance(last, Mapping) or not last.keys() <= step.tokens.keys():
            attribution.mock_failed("runner", f"execute() returned {last!r}, not a token for each request of the step")
        sampled: Sampled = {
            name: (len(self._requests[name].tokens), [*step.accepted.get(name, ()), int(token)])
            for name, token in last.items()
        }
        if self._sets_the_pace:
            light_costs.sample()
        self._sampled = sampled
        return adapters.runner_output(list(step.tokens), [sampled.get(name, (0, []))[1] for name in step.tokens])
