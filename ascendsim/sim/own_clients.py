"""When the driver sends no requests, the frontends report the ones that they get. This module makes events of those."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ascendsim import events
from ascendsim.protocol.commands import Delivery
from ascendsim.protocol.programs import LegEnd
from ascendsim.sim.coordinator import Coordinator
from ascendsim.sim.world import SimProcess

_OUTCOMES: dict[str, events.Outcome] = {"abort": "aborted", "error": "error"}


@dataclass(eq=False)
class _Request:
    """A client's request has one leg, or else one for its prefill and one for its decode."""

    number: int
    prompt: Sequence[int]
    is_handed_on: bool
    prefill: str | None = None
    decode: str | None = None

    def goes_on_with(self, prompt: Sequence[int]) -> bool:
        """Return whether a leg has this request's prompt. A proxy may add the first token to it."""
        return all(ours == theirs for ours, theirs in zip(self.prompt, prompt, strict=False))


@dataclass
class OwnClients:
    """This is the coordinator's side of `services.Requests`. `stage_of` gives an instance's stage."""

    coordinator: Coordinator
    stage_of: Callable[[str], str]
    on_prompt: Callable[[int, Sequence[int], int], None] = lambda number, prompt, most_tokens: None
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)
    _requests: list[_Request] = field(default_factory=list)
    _legs: dict[tuple[str, str], _Request] = field(default_factory=dict)  # by instance, and the engine's id

    def begin(
        self, process: SimProcess, instance: str, name: str, prompt: Sequence[int], most_tokens: int, is_handed_on: bool
    ) -> int:
        world, stage = self.coordinator.world, self.stage_of(instance)
        is_prefill = is_handed_on and stage == "prefill"
        waiting = (
            each for each in self._requests if each.is_handed_on and not (each.prefill if is_prefill else each.decode)
        )
        request = next((each for each in waiting if each.goes_on_with(prompt)), None) if is_handed_on else None
        if request is None:
            self._requests.append(request := _Request(next(self._numbers), prompt, is_handed_on))
            world.emit(events.RequestArrived, request.number, len(prompt), "", 0)
        self.on_prompt(request.number, request.prompt, most_tokens)
        if is_prefill:
            request.prefill = instance
        else:
            request.decode = instance
        self._legs[instance, name] = request
        world.emit(events.LegSubmitted, request.number, instance, None if is_prefill else request.prefill)
        for each in self.coordinator.living(instance):
            self.coordinator.deliver(each, Delivery.name_request, name, request.number)
        return request.number

    def end(self, process: SimProcess, instance: str, name: str, end: LegEnd) -> None:
        world = self.coordinator.world
        if (request := self._legs.pop((instance, name), None)) is None:
            return
        if end.expected is not None:
            world.emit(events.TokensCompared, request.number, instance, end.tokens, end.expected)
        world.emit(events.LegAnswered, request.number, instance, end.tokens, end.finish)
        outcome = _OUTCOMES.get(end.finish, "completed")
        if end.wrong_count:
            self._end(request, instance, "error", end, end.wrong_count, "wrong-count")
        elif instance == request.decode or outcome != "completed":
            self._end(request, instance, outcome, end, "finish reason 'error'" if outcome == "error" else None)

    @property
    def busy(self) -> set[str]:
        """Return the instances that have a leg to finish."""
        return {instance for instance, _ in self._legs}

    def end_all(self, instance: str, outcome: events.Outcome) -> None:
        """End the requests that the instance has a leg of."""
        for key in [key for key in self._legs if key[0] == instance]:
            self._end(self._legs.pop(key), instance, outcome, None, None, "instance-down")

    def end_hand_offs(self, instance: str) -> None:
        """End the requests that the instance has prefilled, and that no client has sent on to a decode."""
        for request in [each for each in self._requests if each.prefill == instance and not each.decode]:
            self._end(request, instance, "aborted")

    def _end(
        self,
        request: _Request,
        instance: str,
        outcome: events.Outcome,
        end: LegEnd | None = None,
        error: str | None = None,
        reason: events.ErrorReason = "engine",
    ) -> None:
        if request not in self._requests:
            return
        self._requests.remove(request)
        world = self.coordinator.world
        if request.prefill and outcome != "completed" and not (end and end.tokens):
            world.emit(events.HandoffCut, request.prefill)
        tokens, times_ns = (end.tokens, end.times_ns) if end else ((), ())
        gaps_ns = tuple(later - earlier for earlier, later in itertools.pairwise(times_ns))
        first_ns = times_ns[0] if times_ns else world.now_ns
        world.emit(events.RequestEnded, request.number, instance, outcome, tokens, first_ns, error, gaps_ns, reason)
