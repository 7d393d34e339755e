"""An instance's first process. It does what the API server does, less HTTP and tokenising."""

import json
from collections.abc import Mapping
from typing import Any

from vllm.sampling_params import RequestOutputKind, SamplingParams

from ascendsim.events import InstanceReady, LegAnswered
from ascendsim.guest import adapters, arguments, blame, imports, kernel
from ascendsim.guest.request_ids import request_id, request_number
from ascendsim.interfaces import Leg


class _Frontend:
    def __init__(self, config: Any) -> None:
        self._config = config
        self._make_request = adapters.request_maker(config)
        self._client = adapters.engine_client(config)
        self._ids: dict[int, str] = {}

    def submit(self, leg: Leg) -> None:
        limit = self._config.model_config.max_model_len
        if len(leg.prompt) + leg.max_tokens > limit:
            self._reject(leg, f"{len(leg.prompt)} input and {leg.max_tokens} output tokens exceed the model's {limit}")
            return
        sampling = SamplingParams(
            max_tokens=leg.max_tokens,
            temperature=0.0,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
            extra_args={"kv_transfer_params": leg.kv_transfer_params} if leg.kv_transfer_params else None,
        )
        try:
            request = self._make_request(request_id(leg.request), list(leg.prompt), sampling)
        except Exception as error:
            if not adapters.is_rejection(error):
                raise
            blame.check_for_gap(error)
            self._reject(leg, str(error))
            return
        self._ids[leg.request] = request.request_id
        self._client.add_request(request)

    def abort(self, number: int) -> None:
        if number in self._ids:
            self._client.abort_requests([self._ids.pop(number)])

    def relay_outputs(self) -> None:
        while True:
            for output in self._client.get_output().outputs:
                number = request_number(output.request_id)
                if number is None or number not in self._ids:
                    continue
                finish = None if output.finish_reason is None else str(output.finish_reason)
                if finish:
                    del self._ids[number]
                # The proxy gets these as JSON, so tuples become lists and keys become text.
                params = output.kv_transfer_params and json.loads(json.dumps(output.kv_transfer_params))
                error = getattr(output, "error", None)
                fields = tuple(map(int, output.new_token_ids)), finish, params, error and str(error)
                kernel.emit(LegAnswered, number, kernel.spec.instance, *fields)

    def _reject(self, leg: Leg, reason: str) -> None:
        kernel.emit(LegAnswered, leg.request, kernel.spec.instance, (), "rejected", None, reason)


def serve(args: Mapping[str, Any]) -> None:
    parsed, config = arguments.configure(args)
    if not getattr(parsed, "uds", None):
        # vLLM binds with SO_REUSEPORT, so a clash does not stop it: the two servers then share the requests.
        kernel.call("zmq.claim_port", f"tcp://{parsed.host or '*'}:{parsed.port}", "HTTP", None)
    frontend = _Frontend(config)
    jobs = imports.virtual("queue").SimpleQueue()
    kernel.handlers.update(
        submit=lambda leg: jobs.put(lambda: frontend.submit(leg)),
        abort=lambda number: jobs.put(lambda: frontend.abort(number)),
    )
    kernel.Task(blame.fatal_on_error(frontend.relay_outputs), "outputs")
    kernel.emit(InstanceReady, kernel.spec.instance, config.cache_config.block_size)
    while True:
        jobs.get()()
