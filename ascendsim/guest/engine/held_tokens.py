"""In a long run, an engine keeps the tokens between a request's first and last, and sends many at once.

That saves most turns of the engine's output thread and of the frontend. The tokens' true times travel with them.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from ascendsim.events import SECOND
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import assign, patch
from ascendsim.protocol.request_ids import request_number

_HEADER = "ascendsim-ages-ns"
_MOST_OUTPUTS, _LONGEST_NS = 256, 10 * SECOND  # The driver must still see that a slow request makes progress.
_ALWAYS_SET = {"engine_index", "outputs", "timestamp", "weight_version"}


@dataclass
class _Held:
    """These tokens of one request have not been sent yet."""

    sent_ns: int
    tokens: list[int] = field(default_factory=list)
    times_ns: list[int] = field(default_factory=list)


class _Holder:
    """A holder stands before an engine's output queue."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._held: dict[str, _Held] = {}

    def put_nowait(self, put: Any, item: Any) -> None:
        if isinstance(item, tuple) and (batch := item[1]).outputs:
            assign(batch, "outputs", [output for output in batch.outputs if not self._holds(output)])
            if not batch.outputs and not any(
                getattr(batch, name) is not None for name in batch.__struct_fields__ if name not in _ALWAYS_SET
            ):
                return
            self._forget_aborted()
        put(item)

    def _forget_aborted(self) -> None:
        """Forget the requests that get no last output. Some last outputs come a few steps after the request's end."""
        for name in self._held.keys() - self._engine.scheduler.requests.keys():
            if loop.now_ns > self._held[name].sent_ns + 2 * _LONGEST_NS:
                del self._held[name]

    def _holds(self, output: Any) -> bool:
        """Keep the output's tokens and return True, or else add the kept tokens to the output."""
        now_ns, held = loop.now_ns, self._held.get(output.request_id)
        if held is None:
            sample = run_spec().sample
            checked_whole = not sample.sparse and (request_number(output.request_id) or 0) in sample
            if output.finish_reason is None and not checked_whole:
                self._held[output.request_id] = _Held(now_ns)
            return False
        held.tokens += output.new_token_ids
        held.times_ns.append(now_ns)
        if output.finish_reason is None and len(held.times_ns) < _MOST_OUTPUTS and now_ns < held.sent_ns + _LONGEST_NS:
            return True
        output.new_token_ids = held.tokens
        output.trace_headers = {_HEADER: json.dumps([now_ns - time_ns for time_ns in held.times_ns])}
        del self._held[output.request_id]
        if output.finish_reason is None:
            self._held[output.request_id] = _Held(now_ns)
        return False


def hold_in(engine: Any) -> None:
    patch(engine.output_queue, "put_nowait", _Holder(engine).put_nowait)


def arrival_times_ns(output: Any) -> list[int]:
    """Return when each of the outputs that were joined into this one would have reached the frontend."""
    ages = (output.trace_headers or {}).get(_HEADER)
    return [loop.now_ns - age_ns for age_ns in json.loads(ages)] if ages else [loop.now_ns]
