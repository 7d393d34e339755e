"""The prefill-first proxy: prefill computes one token, and decode gets whatever prefill says about the KV."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ascendsim.events import Event, LegAnswered, LegSubmitted, Outcome, RequestArrived, RequestEnded
from ascendsim.interfaces import Backend, Leg
from ascendsim.scenario.schema import Stage
from ascendsim.scenario.workload import Request

# As upstream's example proxy sends it.
_TO_PREFILL = {
    "do_remote_decode": True,
    "do_remote_prefill": False,
    "remote_engine_id": None,
    "remote_block_ids": None,
    "remote_host": None,
    "remote_port": None,
}


@dataclass
class Flight:
    """A request on its way."""

    request: Request
    route: tuple[str, ...]
    leg: int = 0
    tokens: list[int] = field(default_factory=list)
    first_token_ns: int | None = None
    answered: bool = False  # on this leg

    @property
    def instance(self) -> str:
        return self.route[self.leg]

    @property
    def on_last_leg(self) -> bool:
        return self.leg == len(self.route) - 1


def plan_routes(stages: Mapping[str, Stage]) -> Iterator[tuple[str, ...]]:
    """An instance of stage `all` serves alone, unless one side of a prefill-decode pair is missing."""
    prefill, decode, whole = (
        [name for name in stages if stages[name] == kind] for kind in ("prefill", "decode", "all")
    )
    if bool(prefill) != bool(decode) and whole:
        prefill, decode, whole = prefill or whole, decode or whole, []
    pairs = zip(itertools.cycle(prefill), itertools.cycle(decode))
    alone = whole if prefill and decode else [*prefill, *decode, *whole]
    while alone or (prefill and decode):
        yield from itertools.islice(pairs, max(len(prefill), len(decode)))
        yield from ((name,) for name in alone)


class Proxy:
    def __init__(self, backend: Backend, stages: Mapping[str, Stage], emit: Callable[[Event], None]) -> None:
        self._backend, self._emit = backend, emit
        self._routes = plan_routes(stages)
        self.flights: dict[int, Flight] = {}
        self.down: set[str] = set()
        self.ended = 0

    def admit(self, request: Request, route: tuple[str, ...] | None = None) -> None:
        flight = self.flights[request.number] = Flight(request, route or next(self._routes))
        now_ns = self._backend.now_ns
        self._emit(RequestArrived(now_ns, request.number, len(request.prompt), request.prefix, request.prefix_tokens))
        self._submit(flight, None if flight.on_last_leg else _TO_PREFILL)

    def on_answer(self, answer: LegAnswered) -> None:
        flight = self.flights.get(answer.request)
        if flight is None or flight.instance != answer.instance:  # it crossed with an abort
            return
        flight.answered = True
        if flight.on_last_leg and answer.tokens:
            flight.tokens += answer.tokens
            flight.first_token_ns = flight.first_token_ns or answer.time_ns
        if answer.finish is None:
            return
        if answer.finish == "rejected":
            self.end(flight, "rejected", answer.error)
        elif answer.finish not in ("length", "stop"):
            self.end(flight, "error", answer.error or f"finish reason '{answer.finish}'")
        elif not flight.on_last_leg:
            flight.leg += 1
            self._submit(flight, answer.kv_transfer_params or None)
        elif len(flight.tokens) != flight.request.max_tokens:  # requests ignore the end-of-sequence token
            self.end(flight, "error", f"{len(flight.tokens)} tokens instead of {flight.request.max_tokens}")
        else:
            self.end(flight, "completed")

    def on_down(self, instance: str) -> None:
        self.down.add(instance)
        for flight in [flight for flight in self.flights.values() if flight.instance == instance]:
            self.end(flight, "error", "the instance is down")

    def abort(self, flight: Flight) -> None:
        self._backend.abort(flight.instance, flight.request.number)
        self.end(flight, "aborted")

    def end(self, flight: Flight, outcome: Outcome, error: str | None = None) -> None:
        request, tokens = flight.request, tuple(flight.tokens)
        del self.flights[request.number]
        self.ended += 1
        expected = tuple(self._backend.expected_tokens(request.prompt, tokens))
        fields = request.number, flight.instance, outcome, tokens, expected, flight.first_token_ns, error
        self._emit(RequestEnded(self._backend.now_ns, *fields))

    def _submit(self, flight: Flight, kv_transfer_params: object) -> None:
        request, flight.answered = flight.request, False
        if flight.instance in self.down:
            self.end(flight, "error", "the instance is down")
            return
        max_tokens = request.max_tokens if flight.on_last_leg else 1
        self._backend.submit(flight.instance, Leg(request.number, request.prompt, max_tokens, kv_transfer_params))
        self._emit(LegSubmitted(self._backend.now_ns, request.number, flight.instance, flight.leg > 0))
