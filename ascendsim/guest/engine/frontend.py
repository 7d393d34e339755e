"""The frontend is an instance's first process. It does what the API server does, without HTTP and tokenising."""

import asyncio
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vllm.lora.request import LoRARequest
from vllm.pooling_params import PoolingParams
from vllm.sampling_params import RequestOutputKind, SamplingParams

from ascendsim.events import FaultInjected, InstanceReady, LegAnswered, PromptExpanded
from ascendsim.guest.compat import adapters, arguments
from ascendsim.guest.engine import held_tokens
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.upstream import probe
from ascendsim.guest.model import images
from ascendsim.guest.shims.stdlib.asyncio import run
from ascendsim.interfaces import Leg
from ascendsim.protocol import services
from ascendsim.protocol.commands import Delivery
from ascendsim.protocol.request_ids import request_id

_POLL_S = 0.01


@dataclass
class _Stream:
    """A stream is the answer to one request that is still running."""

    number: int
    last_ns: int | None = None  # when the last output arrived


class _Frontend:
    """This class passes legs to the engine, and reports the engine's outputs as events."""

    def __init__(self, config: Any, client: Any, tasks: tuple[str, ...]) -> None:
        self._config, self._client, self._tasks = config, client, tasks
        self._make_request = adapters.request_maker(config, tasks)
        self._adapters: dict[str, int] = {}
        self._ids: dict[int, str] = {}
        self._streams: dict[str, _Stream] = {}

    async def submit(self, leg: Leg) -> None:
        limit, length = self._config.model_config.max_model_len, len(leg.prompt) + len(leg.generated)
        if length + leg.max_tokens * ("generate" in self._tasks) > limit:
            self._reject(leg, f"{length} input and {leg.max_tokens} output tokens exceed the model's {limit}")
            return
        try:
            name, prompt = request_id(leg.request, leg.attempt), images.prompt_of(leg, self._config)
            request = self._make_request(name, prompt, self._params(leg), leg.priority, self._lora(leg.adapter))
        except Exception as error:
            if not adapters.is_rejection(error):
                raise
            attribution.check_for_gap(error)
            self._reject(leg, str(error))
            return
        if leg.data_parallel_rank is not None:
            request.data_parallel_rank = leg.data_parallel_rank
        if leg.images:
            expanded = tuple(images.expanded(request.prompt_token_ids, request.mm_features))
            loop.emit(PromptExpanded, request=leg.request, tokens=expanded, max_model_len=limit)
        if run_spec().watch.dummy_steps and not self._ids:
            await self._client.call_utility_async("execute_dummy_batch")
        self._streams.pop(self._ids.get(leg.request, ""), None)
        self._ids[leg.request] = request.request_id
        self._streams[request.request_id] = _Stream(leg.request)
        await self._client.add_request_async(request)

    def _params(self, leg: Leg) -> Any:
        """Return the leg's parameters. A pooling model gets its first task that has one output for a prompt."""
        if "generate" not in self._tasks:
            return pass_on(PoolingParams, task=min(self._tasks, key=lambda task: ("_" in task, task)))
        return pass_on(
            SamplingParams,
            **{"temperature": 0.0, **leg.sampling},
            max_tokens=leg.max_tokens,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            extra_args=leg.transfer_params or None,
        )

    def _lora(self, name: str) -> Any:
        number = self._adapters.setdefault(name, len(self._adapters) + 1)
        return LoRARequest(name, number, name) if name else None

    async def abort(self, number: int) -> None:
        if number in self._ids:
            del self._streams[name := self._ids.pop(number)]
            await self._client.abort_requests_async([name])

    async def maintain(self, kind: str, level: int) -> None:
        """Make the calls that a trainer makes between two rounds of requests."""
        while self._streams:
            await asyncio.sleep(_POLL_S)
        loop.emit(FaultInjected, kind=kind, instance=this_process().spec.instance)
        if kind == "sleep":
            await self._client.reset_prefix_cache_async()
            await self._client.sleep_async(level)
            await self._client.wake_up_async(["weights"])
        if kind == "reload" or level == 2:
            await self._client.collective_rpc_async("reload_weights")
        if kind == "sleep":
            await self._client.wake_up_async(["kv_cache"])

    async def relay_outputs(self) -> None:
        while True:
            for output in (await self._client.get_output_async()).outputs:
                if stream := self._streams.get(output.request_id):
                    self._relay(stream, output)

    def _relay(self, stream: _Stream, output: Any) -> None:
        finish = None if output.finish_reason is None else str(output.finish_reason)
        if finish:
            del self._streams[self._ids.pop(stream.number)]
            finish = "recomputed" if output.stop_reason == "recomputed" else finish
            finish = finish if output.pooling_output is None else "pooled"
        # The proxy gets these as JSON, so tuples become lists and keys become text.
        params = output.kv_transfer_params and json.loads(json.dumps(output.kv_transfer_params))
        error = probe(output, "error")
        times_ns = [] if stream.last_ns is None else [stream.last_ns, *held_tokens.arrival_times_ns(output)]
        gaps_ns = tuple(later - earlier for earlier, later in itertools.pairwise(times_ns))
        loop.tell_proxy()
        loop.emit(
            LegAnswered,
            request=stream.number,
            instance=this_process().spec.instance,
            tokens=tuple(adapters.tokens_of(output)),
            finish=finish,
            kv_transfer_params=params,
            error=error and str(error),
            gaps_ns=gaps_ns,
        )
        stream.last_ns = loop.now_ns

    def _reject(self, leg: Leg, reason: str) -> None:
        loop.emit(
            LegAnswered,
            request=leg.request,
            instance=this_process().spec.instance,
            tokens=(),
            finish="rejected",
            kv_transfer_params=None,
            error=reason,
        )


def configure(args: Mapping[str, Any], set_aside: Mapping[str, Any]) -> None:
    """Let the target judge the arguments, and start no engine."""
    arguments.check_as_written({**args, **set_aside})
    parsed, config = arguments.configure(args)
    if (cut := run_spec().cut) and this_process().spec.instance in cut.shares and not parsed.headless:
        claim_port(parsed)
    loop.emit(InstanceReady, instance=this_process().spec.instance, block_size=config.cache_config.block_size or 1)


def claim_port(parsed: Any) -> object:
    """Report the server's port, or a clash. Older releases bind with SO_REUSEPORT, and then share the requests."""
    if probe(parsed, "uds"):
        return None
    return loop.call(services.Zmq.claim_port, f"tcp://{parsed.host or '*'}:{parsed.port}", "HTTP", None)


def check_at_full_size(args: Mapping[str, Any], set_aside: Mapping[str, Any]) -> None:
    """Let the target judge the arguments as they were written, before the run has changed them."""
    arguments.check_as_written({**args, **set_aside})
    if (cut := run_spec().cut) and (full_args := cut.full_args.get(this_process().spec.instance)):
        with arguments.keeping_the_devices():
            arguments.configure(full_args)


def serve(args: Mapping[str, Any], set_aside: Mapping[str, Any]) -> None:
    """Start an instance, and serve its requests until the run ends."""
    check_at_full_size(args, set_aside)
    parsed, config = arguments.configure(args)
    arguments.check_modelled(config)
    if parsed.headless:
        # It has no port to become ready on. Its engines report to the instance that has one, which waits for them.
        loop.emit(InstanceReady, instance=this_process().spec.instance, block_size=config.cache_config.block_size)
        parsed.api_server_count = int(set_aside.get("api-server-count", 0))
        adapters.run_headless(parsed)
        return
    claim_port(parsed)
    run(_serve(config))


async def _serve(config: Any) -> None:
    client, is_pooling = adapters.engine_client(config), config.model_config.runner_type == "pooling"
    tasks = tuple(await client.get_supported_tasks_async()) if is_pooling else ("generate",)
    frontend, asyncio_loop, jobs = _Frontend(config, client, tasks), asyncio.get_running_loop(), asyncio.Queue[Any]()

    async def work() -> None:
        while True:
            await (await jobs.get())

    def queue(job: Any) -> None:
        delay_s = run_spec().device.api_ms / 1000  # HTTP and tokenising
        if delay_s:
            asyncio_loop.call_soon_threadsafe(
                asyncio_loop.call_later, delay_s + next(ticks) / 1e9, jobs.put_nowait, job
            )
        else:
            asyncio_loop.call_soon_threadsafe(jobs.put_nowait, job)

    ticks = itertools.cycle(range(1000))  # asyncio's timers of one instant fire in no set order
    loop.deliveries.add(Delivery.submit, lambda leg: queue(frontend.submit(leg)))
    loop.deliveries.add(Delivery.abort, lambda number: queue(frontend.abort(number)))
    loop.deliveries.add(Delivery.maintain, lambda kind, level: queue(frontend.maintain(kind, level)))
    cache = config.cache_config
    loop.emit(
        InstanceReady,
        instance=this_process().spec.instance,
        block_size=cache.block_size,
        blocks=cache.num_gpu_blocks or 0,
    )
    await asyncio.gather(work(), frontend.relay_outputs())
