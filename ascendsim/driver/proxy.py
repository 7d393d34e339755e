"""This module stands in for upstream's example proxies, which send a request in one of two orders.

Prefill first: prefill computes one token, and decode gets whatever prefill says about the KV.
Decode first: decode allocates blocks and calls the proxy's metaserver, and prefill gets whatever decode says.
Either way, a request with images visits an encoder first, if there is one.
A leg that fails with an HTTP error is sent again as it was. A stream never has one, because its status comes first.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from ascendsim import events
from ascendsim.interfaces import Backend, Leg
from ascendsim.protocol.oracle import Sample
from ascendsim.protocol.request_ids import header_id, request_number
from ascendsim.scenario.schema import Stage
from ascendsim.scenario.workload import Request

_TO_PREFILL = {
    "do_remote_decode": True,
    "do_remote_prefill": False,
    "remote_engine_id": None,
    "remote_block_ids": None,
    "remote_host": None,
    "remote_port": None,
}
_TO_DECODE_FIRST = {"do_remote_decode": False, "do_remote_prefill": True}
_MAX_ATTEMPTS = 100
_RETRIES = 2  # Upstream's proxies send a leg three times at most.


@dataclass
class ActiveRequest:
    """An active request has arrived at the proxy, and has not ended yet."""

    request: Request
    route: tuple[str, ...]  # one instance, or prefill and decode
    encoder: str | None
    instance: str = ""  # where the client's connection waits
    attempt: int = 0
    expanded: tuple[int, ...] | None = None  # the prompt, with a token for each row of its images
    room: set[int] = field(default_factory=set)  # Each instance's context has room for so many tokens after that.
    tokens: list[int] = field(default_factory=list)
    first_token_ns: int | None = None
    last_token_ns: int = 0
    gaps_ns: list[int] = field(default_factory=list)
    answered: bool = False  # on this leg
    retries: int = 0  # of this leg
    sent: tuple[int, Any] = (0, None)  # This leg began with so many tokens, and with these kv_transfer_params.

    @property
    def on_last_leg(self) -> bool:
        return self.instance == self.route[-1]

    @property
    def due_tokens(self) -> int:
        """Return how many tokens the answer should have.

        A stop token ends it early, unlike the end of sequence. So does a context that the images have filled.
        """
        stops, most = set(self.request.sampling.get("stop_token_ids", ())), self.request.max_tokens
        most = min(most, len(self.tokens)) if len(self.tokens) in self.room else most
        stopped = (count for count, token in enumerate(self.tokens[:most] if stops else (), 1) if token in stops)
        return next(stopped, most)


def plan_routes(stages: Mapping[str, Stage]) -> Iterator[tuple[str, ...]]:
    """Yield the instances that each next request visits.

    An instance of stage `all` serves alone, unless one side of a prefill-decode pair is missing.
    """
    prefill, decode, whole = (
        [name for name in stages if stages[name] == kind] for kind in ("prefill", "decode", "all")
    )
    if bool(prefill) != bool(decode) and whole:
        prefill, decode, whole = prefill or whole, decode or whole, []
    alone = whole if prefill and decode else [*prefill, *decode, *whole]
    width = max(len(prefill), len(decode)) if prefill and decode else 0
    for lap in itertools.count() if alone or width else ():  # each lap pairs them anew, so that all pairs meet
        yield from ((prefill[index % len(prefill)], decode[(index + lap) % len(decode)]) for index in range(width))
        yield from ((name,) for name in alone)


class Proxy:
    def __init__(
        self,
        backend: Backend,
        stages: Mapping[str, Stage],
        decode_first: Collection[str],
        sample: Sample,
        emit: Callable[[events.Event], None],
        *,
        streams: bool = True,
    ) -> None:
        self._backend, self._decode_first, self._emit = backend, decode_first, emit
        self._stages, self._sample, self._streams = stages, sample, streams
        self._routes = plan_routes(stages)
        self._encoders = itertools.cycle([name for name, stage in stages.items() if stage == "encode"] or [""])
        self.calls: dict[tuple[int, str], list[int]] = {}  # to the metaserver, by the prefill leg that they wait for
        self.active_requests: dict[int, ActiveRequest] = {}
        self.down: set[str] = set()
        self.ended = 0

    def admit(self, request: Request, route: tuple[str, ...] = ()) -> None:
        encoder = next(self._encoders) or None if request.images else None
        active = self.active_requests[request.number] = ActiveRequest(request, route or next(self._routes), encoder)
        fields = request.number, len(request.prompt), request.prefix, request.prefix_tokens, request.continued_as
        self._emit(events.RequestArrived(self._backend.now_ns, *fields))
        self._enter(active)

    def on_expanded(self, event: events.PromptExpanded) -> None:
        if active := self.active_requests.get(event.request):
            active.expanded = active.expanded or event.tokens
            active.room.add(event.max_model_len - len(active.expanded))

    def on_call(self, call: events.ProxyCalled) -> None:
        name = str(call.body.get("request_id")) if isinstance(call.body, dict) else ""
        number = request_number(name)
        active = None if number is None else self.active_requests.get(number)
        if active is None or header_id(active.request.number, active.attempt) not in name.split("-"):
            self._backend.answer_call(call.call, HTTPStatus.NOT_FOUND)
        elif active.route[0] in self.down:
            self._backend.answer_call(call.call, HTTPStatus.BAD_GATEWAY)
        else:
            waiting = self.calls.setdefault((active.request.number, active.route[0]), [])
            waiting.append(call.call)
            if len(waiting) == 1:
                self._send(active, active.route[0], call.body)

    def on_answer(self, answer: events.LegAnswered) -> None:
        if answer.finish:
            self._answer_calls((answer.request, answer.instance), ok=answer.finish in ("length", "stop"))
        active = self.active_requests.get(answer.request)
        if active is None or active.instance != answer.instance:  # it crossed with an abort, or decode came first
            return
        active.answered = True
        if active.on_last_leg:
            self._take(active, answer.tokens, answer.time_ns, answer.gaps_ns)
        if answer.finish is None:
            return
        if answer.finish == "rejected":
            self.end(active, "rejected", answer.error)
        elif answer.finish == "recomputed" and active.attempt < _MAX_ATTEMPTS:  # decode sends it back to prefill
            active.attempt += 1
            self._begin(active)
        elif answer.finish == "error" and self._may_retry(active):
            del active.tokens[active.sent[0] :]
            self._submit(active, active.instance, active.sent[1], active.retries + 1)
        elif answer.finish not in ("length", "stop"):
            self.end(active, "error", answer.error or f"finish reason '{answer.finish}'")
        elif answer.instance == active.encoder:
            self._begin(active)
        elif not active.on_last_leg:
            self._submit(active, active.route[-1], answer.kv_transfer_params or None)
        else:
            self._complete(active)

    def on_down(self, instance: str) -> None:
        self.down.add(instance)
        for leg in [leg for leg in self.calls if leg[1] == instance]:
            self._answer_calls(leg, ok=False)
        for active in [active for active in self.active_requests.values() if active.instance == instance]:
            self.end(active, "error", "the instance is down", "instance-down")

    def abort(self, active: ActiveRequest) -> None:
        self._backend.abort(active.instance, active.request.number)
        self.end(active, "aborted")

    def end(
        self,
        active: ActiveRequest,
        outcome: events.Outcome,
        error: str | None = None,
        reason: events.ErrorReason = "engine",
    ) -> None:
        request, tokens = active.request, tuple(active.tokens)
        del self.active_requests[request.number]
        self.ended += 1
        fields = request.number, active.instance, outcome, tokens, active.first_token_ns, error, tuple(active.gaps_ns)
        self._emit(events.RequestEnded(self._backend.now_ns, *fields, reason))
        if tokens and request.number in self._sample and reason != "wrong-count":
            whole = Leg(request.number, active.expanded or request.prompt, len(tokens), images=request.images)
            for event in self._backend.verify(active.route[-1], whole, tokens):
                self._emit(event)
        if outcome == "completed" and request.later_turns:
            self.admit(request.next_turn(tokens))

    def _complete(self, active: ActiveRequest) -> None:
        """End a request whose answer says that it is whole."""
        if len(active.tokens) == active.due_tokens:
            self.end(active, "completed")
        else:
            self.end(active, "error", f"{len(active.tokens)} tokens instead of {active.due_tokens}", "wrong-count")

    def _take(self, active: ActiveRequest, tokens: Sequence[int], time_ns: int, gaps_ns: Sequence[int] = ()) -> None:
        if tokens:
            active.tokens += tokens
            if active.first_token_ns:
                active.gaps_ns += gaps_ns or [time_ns - active.last_token_ns]
            active.first_token_ns, active.last_token_ns = active.first_token_ns or time_ns, time_ns

    def _enter(self, active: ActiveRequest) -> None:
        if active.encoder:
            self._submit(active, active.encoder, None)
        else:
            self._begin(active)

    def _begin(self, active: ActiveRequest) -> None:
        if len(active.route) == 1:
            self._submit(active, active.route[0], None)
        elif active.route[-1] in self._decode_first:
            self._submit(active, active.route[-1], _TO_DECODE_FIRST | {"metaserver": self._backend.metaserver_url})
        else:
            self._submit(active, active.route[0], _TO_PREFILL)

    def _may_retry(self, active: ActiveRequest) -> bool:
        is_proxied = len(active.route) > 1 or bool(active.encoder)
        return is_proxied and active.retries < _RETRIES and not (self._streams and active.on_last_leg)

    def _submit(self, active: ActiveRequest, instance: str, kv_transfer_params: Any, retries: int = 0) -> None:
        active.instance, active.answered, active.retries = instance, False, retries
        active.sent = len(active.tokens), kv_transfer_params
        if instance in self.down:
            self.end(active, "error", "the instance is down", "instance-down")
        else:
            self._send(active, instance, kv_transfer_params)

    def _send(self, active: ActiveRequest, instance: str, kv_transfer_params: Any) -> None:
        request, last = active.request, instance == active.route[-1]
        max_tokens = request.max_tokens - len(active.tokens) if last else 1
        fields = kv_transfer_params, request.images, tuple(active.tokens), active.attempt, last
        # Upstream's proxy asks prefill for at least one token, so that no stop token ends the request there.
        sampling = {name: value for name, value in request.sampling.items() if last or name != "stop_token_ids"}
        self._backend.submit(
            instance, Leg(request.number, request.prompt, max_tokens, *fields, sampling, request.priority)
        )
        prefill = active.route[0] if last and len(active.route) > 1 else None
        encoder = active.encoder if instance == active.route[0] else None
        self._emit(
            events.LegSubmitted(
                self._backend.now_ns, request=request.number, instance=instance, prefill=prefill, encoder=encoder
            )
        )

    def _answer_calls(self, leg: tuple[int, str], *, ok: bool) -> None:
        for call in self.calls.pop(leg, ()):
            self._backend.answer_call(call, HTTPStatus.OK if ok else HTTPStatus.BAD_GATEWAY)
