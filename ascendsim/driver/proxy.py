"""This module stands in for upstream's example proxies, which send a request in one of two orders.

Prefill first: prefill computes one token, and decode gets whatever prefill says about the KV.
Decode first: decode allocates blocks and calls the proxy's metaserver, and prefill gets whatever decode says.
Either way, a request with images visits an encoder first, if there is one. An encoder that pushes its
embeddings is told the address of the rank that gets the request next.
A leg that fails with an HTTP error is sent again as it was. A stream never has one, because its status comes first.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
_PUSH_RETRIES = 1  # vLLM's proxy for encoders pushes an embedding twice at most.


@dataclass
class ActiveRequest:
    """An active request has arrived at the proxy, and has not ended yet."""

    request: Request
    route: tuple[str, ...]  # one instance, or prefill and decode
    encoder: str | None
    instance: str = ""  # where the client's connection waits
    attempt: int = 0
    encodings: int = 0  # It has gone to its encoder so often.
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
        """Return whether the request is at the instance that generates its answer."""
        return self.instance == self.route[-1]

    @property
    def due_tokens(self) -> int:
        """Return how many tokens the answer should have.

        A stop token ends the answer early, but the end-of-sequence token does not. It also ends early if the prompt's
        images have left too little room in the context.
        """
        most = self.request.max_tokens
        if len(self.tokens) in self.room:
            most = min(most, len(self.tokens))
        if stops := set(self.request.sampling.get("stop_token_ids", ())):
            for count, token in enumerate(self.tokens[:most], 1):
                if token in stops:
                    return count
        return most


def plan_routes(stages: Mapping[str, Stage]) -> Iterator[tuple[str, ...]]:
    """Yield the instances that each next request visits.

    An instance of stage `all` serves alone, unless one side of a prefill-decode pair is missing.
    """
    prefill = [name for name in stages if stages[name] == "prefill"]
    decode = [name for name in stages if stages[name] == "decode"]
    whole = [name for name in stages if stages[name] == "all"]
    if prefill and not decode:
        decode, whole = whole, []
    elif decode and not prefill:
        prefill, whole = whole, []
    if prefill and decode:
        pairs = max(len(prefill), len(decode))
        alone = whole
    else:
        pairs = 0
        alone = [*prefill, *decode, *whole]
    if not pairs and not alone:
        return
    for lap in itertools.count():
        for index in range(pairs):  # Each lap shifts the decode side by one, so that all pairs meet.
            yield prefill[index % len(prefill)], decode[(index + lap) % len(decode)]
        for name in alone:
            yield (name,)


class Proxy:
    """The proxy sends each request through its instances, one leg at a time, and collects the answer."""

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
        self._backend = backend
        self._stages = stages
        self._decode_first = decode_first
        self._sample = sample
        self._emit = emit
        self._streams = streams
        self._routes = plan_routes(stages)
        encoders = [name for name, stage in stages.items() if stage == "encode"]
        self._encoders = itertools.cycle(encoders)
        self.calls: dict[tuple[int, str], list[int]] = {}  # to the metaserver, by the prefill leg that they wait for
        self.active_requests: dict[int, ActiveRequest] = {}
        self.down: set[str] = set()
        self.ec_consumers: dict[str, list[str]] = {}  # Each data-parallel rank of these has an address for encoders.

    def admit(self, request: Request, route: tuple[str, ...] = ()) -> None:
        """Accept a new request and send its first leg. Without a `route`, the instances take turns."""
        encoder = next(self._encoders, None) if request.images else None
        active = ActiveRequest(request, route or next(self._routes), encoder)
        self.active_requests[request.number] = active
        arrival = events.RequestArrived(
            self._backend.now_ns,
            request=request.number,
            input_tokens=len(request.prompt),
            prefix=request.prefix,
            prefix_tokens=request.prefix_tokens,
            continued_as=request.continued_as,
        )
        self._emit(arrival)
        self._enter(active)

    def on_expanded(self, event: events.PromptExpanded) -> None:
        """Record a prompt with its images expanded, and the room that this leaves for output tokens."""
        if active := self.active_requests.get(event.request):
            active.expanded = active.expanded or event.tokens
            active.room.add(event.max_model_len - len(active.expanded))

    def on_call(self, call: events.ProxyCalled) -> None:
        """Handle decode's call to the metaserver: send the prefill leg. The call is answered when that ends."""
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
        """Take the new tokens of a leg. If the leg has finished, send the next one or end the request."""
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
        elif answer.finish == "pooled":
            self.end(active, "completed")
        elif answer.finish == "recomputed" and active.attempt < _MAX_ATTEMPTS:  # decode sends it back to prefill
            active.attempt += 1
            if self._is_pushed(active):
                self._enter(active)
            else:
                self._begin(active)
        elif answer.finish == "error" and self._may_retry(active):
            tokens_before, kv_transfer_params = active.sent
            del active.tokens[tokens_before:]
            if self._is_pushed(active) and active.instance == active.route[0]:
                self._enter(active)
            else:
                self._submit(active, active.instance, kv_transfer_params, active.retries + 1)
        elif answer.finish not in ("length", "stop"):
            self.end(active, "error", answer.error or f"finish reason '{answer.finish}'")
        elif answer.instance == active.encoder:
            self._begin(active)
        elif not active.on_last_leg:
            self._submit(active, active.route[-1], answer.kv_transfer_params or None)
        else:
            self._complete(active)

    def on_down(self, instance: str) -> None:
        """Fail the requests and the metaserver calls that wait for an instance that has gone down."""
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
        """End a request, and have its tokens verified. A completed turn of a conversation starts the next turn."""
        request = active.request
        tokens = tuple(active.tokens)
        del self.active_requests[request.number]
        ended = events.RequestEnded(
            self._backend.now_ns,
            request=request.number,
            instance=active.instance,
            outcome=outcome,
            tokens=tokens,
            first_token_ns=active.first_token_ns,
            error=error,
            gaps_ns=tuple(active.gaps_ns),
            reason=reason,
        )
        self._emit(ended)
        if tokens and request.number in self._sample and reason != "wrong-count":
            prompt = active.expanded or request.prompt
            whole = Leg(request.number, prompt, len(tokens), images=request.images, adapter=request.adapter)
            for event in self._backend.verify(active.route[-1], whole, tokens):
                self._emit(event)
        if outcome == "completed" and request.later_turns:
            self.admit(request.next_turn(tokens))

    def _complete(self, active: ActiveRequest) -> None:
        """End a request whose answer has finished normally. A wrong number of tokens makes it an error."""
        if len(active.tokens) == active.due_tokens:
            self.end(active, "completed")
        else:
            self.end(active, "error", f"{len(active.tokens)} tokens instead of {active.due_tokens}", "wrong-count")

    def _take(self, active: ActiveRequest, tokens: Sequence[int], time_ns: int, gaps_ns: Sequence[int] = ()) -> None:
        """Add tokens to the request's answer, and record when they came."""
        if not tokens:
            return
        active.tokens += tokens
        if active.first_token_ns:
            active.gaps_ns += gaps_ns or [time_ns - active.last_token_ns]
        else:
            active.first_token_ns = time_ns
        active.last_token_ns = time_ns

    def _enter(self, active: ActiveRequest) -> None:
        """Send the first leg of a new request, which goes to its encoder if it has one."""
        if active.encoder:
            active.encodings += 1
            self._submit(active, active.encoder, None)
        else:
            self._begin(active)

    def _begin(self, active: ActiveRequest) -> None:
        """Send the first leg on the request's route. For a pair, that may go to prefill or to decode."""
        if len(active.route) == 1:
            self._submit(active, active.route[0], None)
        elif active.route[-1] in self._decode_first:
            self._submit(active, active.route[-1], _TO_DECODE_FIRST | {"metaserver": self._backend.metaserver_url})
        else:
            self._submit(active, active.route[0], _TO_PREFILL)

    def _may_retry(self, active: ActiveRequest) -> bool:
        """Return whether upstream's proxy would send the failed leg again."""
        is_proxied = len(active.route) > 1 or bool(active.encoder)
        has_tries = active.retries < _RETRIES and active.encodings <= _PUSH_RETRIES
        return is_proxied and has_tries and not (self._streams and active.on_last_leg)

    def _is_pushed(self, active: ActiveRequest) -> bool:
        """Return whether the request's encoder pushes its embeddings. Then each new try begins at the encoder."""
        return bool(active.encoder and self.ec_consumers.get(active.route[0]))

    def _submit(self, active: ActiveRequest, instance: str, kv_transfer_params: Any, retries: int = 0) -> None:
        """Make the request wait for this instance, and send it there. If the instance is down, the request fails."""
        active.instance = instance
        active.answered = False
        active.retries = retries
        active.sent = len(active.tokens), kv_transfer_params
        if instance in self.down:
            self.end(active, "error", "the instance is down", "instance-down")
        else:
            self._send(active, instance, kv_transfer_params)

    def _send(self, active: ActiveRequest, instance: str, kv_transfer_params: Any) -> None:
        """Give the backend one leg. Only the last leg asks for more than one token."""
        request = active.request
        is_last = instance == active.route[-1]
        sampling = dict(request.sampling)
        if is_last:
            max_tokens = request.max_tokens - len(active.tokens)
        else:
            max_tokens = 1
            # Upstream's proxy asks prefill for at least one token, so that no stop token ends the request there.
            sampling.pop("stop_token_ids", None)
        leg = Leg(
            request.number,
            request.prompt,
            max_tokens,
            kv_transfer_params=kv_transfer_params,
            images=request.images,
            generated=tuple(active.tokens),
            attempt=active.attempt,
            last=is_last,
            sampling=sampling,
            priority=request.priority,
            adapter=request.adapter,
        )
        self._backend.submit(instance, self._with_a_push(active, instance, leg))
        prefill = active.route[0] if is_last and len(active.route) > 1 else None
        encoder = active.encoder if instance == active.route[0] else None
        submitted = events.LegSubmitted(
            self._backend.now_ns, request=request.number, instance=instance, prefill=prefill, encoder=encoder
        )
        self._emit(submitted)

    def _with_a_push(self, active: ActiveRequest, instance: str, leg: Leg) -> Leg:
        """Return the leg with what an encoder and its consumer need to agree on the transfer of each image."""
        if not self._is_pushed(active) or instance not in (active.encoder, active.route[0]):
            return leg
        addresses = self.ec_consumers[active.route[0]]
        rank = leg.request % len(addresses)
        items = [{"transfer_id": f"{leg.request}-{active.encodings}-{index}"} for index in range(len(leg.images))]
        if instance == active.encoder:
            return replace(leg, ec_transfer_params={"consumer_zmq": addresses[rank], "ec_items": items})
        return replace(leg, ec_transfer_params={"ec_items": items}, data_parallel_rank=rank if addresses[1:] else None)

    def _answer_calls(self, leg: tuple[int, str], *, ok: bool) -> None:
        """Answer the metaserver calls that have waited for this prefill leg."""
        for call in self.calls.pop(leg, ()):
            self._backend.answer_call(call, HTTPStatus.OK if ok else HTTPStatus.BAD_GATEWAY)
