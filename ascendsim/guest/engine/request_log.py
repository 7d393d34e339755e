"""A frontend sees each prompt and each token, whoever its client is. This module reports them, with the oracle's."""

from dataclasses import dataclass, field
from typing import Any

from ascendsim.guest.compat import adapters
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import patch, probe
from ascendsim.guest.model import prompt_embeds
from ascendsim.protocol import oracle, request_ids, services
from ascendsim.protocol.programs import LegEnd


@dataclass
class _Leg:
    """A leg is one request that the engine has not finished."""

    prompt: list[int]
    most_tokens: int
    adapter: str
    has_choices: bool
    tokens: list[int] = field(default_factory=list)
    times_ns: list[int] = field(default_factory=list)


class RequestLog:
    """This class watches the output processor of an `LLMEngine` or an `AsyncLLM`."""

    def __init__(self, engine: Any) -> None:
        self._instance, self._shape = this_process().spec.instance, run_spec().shape
        self._config = engine.vllm_config
        self._legs: dict[str, _Leg] = {}
        patch(engine.output_processor, "add_request", self._add_request)
        patch(engine.output_processor, "process_outputs", self._process_outputs)
        patch(engine.output_processor, "abort_requests", self._abort_requests)

    def _add_request(self, add: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if request.request_id in self._legs and probe(request, "resumable"):
            unsupported("a prompt that arrives in parts")
        result = add(request, *args, **kwargs)
        prompt = prompt_embeds.expanded(request.prompt_token_ids, request)
        sampling, name = request.sampling_params, request.request_id
        room, extra = self._config.model_config.max_model_len - len(prompt), probe(sampling, "extra_args") or {}
        self._legs[name] = _Leg(
            prompt,
            most_tokens=min(sampling.max_tokens or room, room) if sampling else 1,
            adapter=request.lora_request.lora_name if request.lora_request else "",
            has_choices=adapters.has_choices(sampling),
        )
        is_handed_on = bool(extra.get("kv_transfer_params"))
        leg = self._instance, name, prompt, self._legs[name].most_tokens, is_handed_on
        request_ids.add_alias(name, loop.call(services.Requests.begin, *leg))
        return result

    def _process_outputs(self, process: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        for output in outputs:
            if leg := self._legs.get(output.request_id):
                if tokens := adapters.tokens_of(output):
                    leg.tokens += tokens
                    leg.times_ns.append(loop.now_ns)
                if output.finish_reason is not None:
                    self._end(output.request_id, str(output.finish_reason))
        result = process(outputs, *args, **kwargs)
        for name in result.reqs_to_abort:  # The text has reached a stop string.
            self._end(name, "stop")
        return result

    def _abort_requests(self, abort: Any, *args: Any, **kwargs: Any) -> Any:
        names = abort(*args, **kwargs)
        for name in names:
            self._end(name, "abort")
        return names

    def _end(self, name: str, finish: str) -> None:
        if (leg := self._legs.pop(name, None)) is None:
            return
        count, wrong_count, expected = len(leg.tokens), None, None
        if probe(probe(self._config, "ec_transfer_config"), "ec_role") != "ec_producer":
            chosen = loop.call(services.Processes.take_chosen, request_ids.aliases[name]) if leg.has_choices else None
            expected = tuple(oracle.expected_tokens(self._shape, leg.prompt, leg.tokens, leg.adapter, chosen))
            if count > max(leg.most_tokens, 1) or (finish == "length" and count < leg.most_tokens):
                wrong_count = f"{count} tokens, not {leg.most_tokens}"
        end = LegEnd(finish, tuple(leg.tokens), expected, tuple(leg.times_ns), wrong_count)
        loop.post(services.Requests.end, self._instance, name, end)
