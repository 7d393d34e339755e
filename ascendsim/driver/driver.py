"""The driver starts a cluster, sends the workload, waits until the cluster is at rest, and counts its blocks."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from ascendsim import events
from ascendsim.driver.client import Client
from ascendsim.driver.faults import Faults
from ascendsim.driver.proxy import Proxy
from ascendsim.events import SECOND, Event
from ascendsim.interfaces import Backend, Launch
from ascendsim.protocol.request_ids import PROXY
from ascendsim.scenario import filling
from ascendsim.scenario.roles import behind_the_proxy, connectors_of, extra_keys, roles_of
from ascendsim.scenario.schema import Scenario
from ascendsim.scenario.workload import Request, Traffic

# Longer than upstream's longest time-out, the 480 s for which prefill holds blocks that nobody fetches.
TIMEOUT_NS = 600 * SECOND
_REST_NS = SECOND
_RECOUNTS_S = (0, 1, 10, 30, 60, 120, 240, 500, 600)
_SPARSE_NOTE = (
    "In each checked request, `wrong-kv` compared the first token, the last, and one for each block of KV. "
    "With `workload.verify`, it compares them all."
)
ONE_SIDE_NOTES = {
    side: f"There is only a {side} side. It got plain requests, and no hand-off was tried."
    for side in ("prefill", "decode")
}


@runtime_checkable
class Shrinkable(Protocol):
    """Such a backend can take KV blocks away from its engines."""

    def shrink_caches(self, tokens: int, requests: float, in_flight: int) -> None:
        """Empty each engine's prefix cache, and leave it room for only so many requests of so many tokens.

        `in_flight` requests will come at once.
        """


class _EndedEarly(Exception):
    pass


def _meets(scenario: Scenario, one: str, other: str) -> bool:
    flags = ("data-parallel-address", "data-parallel-rpc-port")
    ours, theirs = ([scenario.instances[name].args.get(flag) for flag in flags] for name in (one, other))
    return any(ours) and ours == theirs


class Driver:
    def __init__(
        self,
        scenario: Scenario,
        traffic: Traffic,
        backend: Backend,
        sink: Callable[[Event], None],
        progress: Callable[[str], None],
    ) -> None:
        self._scenario, self._backend, self._sink, self._progress = scenario, backend, sink, progress
        self._traffic = traffic
        self._roles = roles = roles_of(scenario)
        self._stages = {name: role.stage for name, role in roles.items() if not role.headless}
        wanting = [name for name, role in roles.items() if role.decode_first]
        decode_first = {"auto": wanting, "prefill-first": [], "decode-first": list(roles)}[scenario.proxy]
        kind = Client if scenario.has_real_frontend else Proxy
        self._proxy = kind(
            backend, self._stages, decode_first, traffic.sample, self._emit, streams=scenario.workload.stream
        )
        self._faults = Faults(scenario, backend, self._proxy, self._emit, self._restart)
        self._starting: set[str] = set()
        self._failed: set[str] = set()  # the instances that failed to start
        self._moves = 0
        self._progressed_ns = 0
        self._settling = itertools.count(-1, -1)
        self._planned = traffic.count
        self._next_number = 0
        self._max_model_lens: list[int] = []

    def run(self, launches: Sequence[Launch]) -> None:
        try:
            with contextlib.suppress(_EndedEarly):
                self._start(launches)
                self._serve()
                self._fill_caches()
                self._rest()
            for event in self._backend.finish():
                self._sink(event)
        finally:
            self._backend.stop()

    def _start(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            name, role = launch.name, self._roles[launch.name]
            self._announce(name)
            for scope, key in extra_keys(connectors_of(launch.args, self._scenario)):
                self._emit(events.KeyGiven(0, name, scope, key))
            for connector in role.without_recipe:
                self._note(f"{connector} has no recipe, so `no-reuse` expects nothing of it.")
        if self._scenario.has_real_frontend and behind_the_proxy(self._scenario):
            self._starting.add(PROXY)
            self._emit(events.InstanceLaunched(0, instance=PROXY, loads=(), saves=(), host=launches[0].host))
        self._backend.start(launches)
        self._progress(f"Starting {', '.join(self._roles)}")
        self._await_ready()
        self._backend.begin()

    def _announce(self, name: str) -> None:
        role, own = self._roles[name], self._scenario.instances[name]
        self._starting.add(name)
        fields = name, role.loads, role.saves, own.host, role.headless, own.machine or ""
        self._emit(events.InstanceLaunched(self._backend.now_ns, *fields))

    def _restart(self, killed: str) -> None:
        """Restart a killed instance. Its data-parallel partners went down with it, so they are restarted too."""
        partners = [name for name in self._roles if name == killed or _meets(self._scenario, name, killed)]
        for name in filter(self._proxy.down.__contains__, partners):
            if name not in self._starting:
                self._announce(name)
                self._backend.restart(name)

    def _await_ready(self) -> None:
        if not self._until(lambda: self._starting <= self._failed, self._backend.start_patience_ns):
            self._show_blocked()
        if self._starting:
            raise _EndedEarly

    def _serve(self) -> None:
        workload, active_requests = self._scenario.workload, self._proxy.active_requests
        stages = set(self._stages.values()) - {"encode"}
        if not stages:
            self._note("No instance serves text, so no request was sent.")
            return
        if stages in ({"prefill"}, {"decode"}):
            self._note(ONE_SIDE_NOTES[stages.pop()])
        if (share := self._traffic.sample.share) < 1:
            self._note(f"`wrong-kv` checked a seeded {share:.0%} of the requests. `workload.verify` sets the share.")
        if self._traffic.sample.sparse:
            self._note(_SPARSE_NOTE)
        self._faults.arm()
        ready_ns = self._backend.now_ns
        for request in self._traffic.requests:
            self._until(lambda: False, ready_ns + request.arrival_ns - self._backend.now_ns)
            self._while_serving(lambda: len(active_requests) >= (workload.concurrency or self._traffic.count))
            self._proxy.admit(request, request.via)
        self._while_serving(lambda: bool(active_requests))
        while self._faults.next_ns is not None:
            self._until(lambda: False, self._faults.next_ns - self._backend.now_ns)
        self._await_ready()
        for text in self._faults.missed():
            self._note(text)

    def _fill_caches(self) -> None:
        """Keep each KV cache full over several turns, because many servers hang or leak only then."""
        if not (self._scenario.workload.fill_cache and self._next_number) or self._proxy.down:
            return
        turns = filling.plan_turns(min(self._max_model_lens, default=0))
        if not turns or not isinstance(self._backend, Shrinkable):
            self._note("No KV cache was filled. That needs the sim backend, and a context that holds a conversation.")
            return
        conversations = filling.count_conversations(self._scenario)
        longest = max(turn.input_tokens + turn.output_tokens for turn in turns)
        self._planned += conversations * len(turns)
        self._emit(events.FillingBegan(self._backend.now_ns))
        for turn in turns:
            self._until(lambda: False, _REST_NS)
            if turn.is_evicted:
                self._backend.shrink_caches(longest, filling.CACHED_REQUESTS, conversations)
            for conversation in range(conversations):
                drawing = self._traffic.vocabulary, self._scenario.seed
                self._proxy.admit(filling.request_of(turn, conversation, self._next_number, *drawing))
            self._while_serving(lambda: bool(self._proxy.active_requests))

    def _rest(self) -> None:
        self._progress("Waiting for the cluster to come to rest")
        self._until(lambda: False, _REST_NS)
        self._until(lambda: not self._moves and not self._proxy.calls, TIMEOUT_NS)
        holders = [name for name, role in self._roles.items() if role.stage != "encode"]
        rest_ns = self._backend.now_ns
        self._emit(events.RestReached(rest_ns))
        for seconds in _RECOUNTS_S:
            self._until(lambda: False, rest_ns + seconds * SECOND - self._backend.now_ns)
            holders = [name for name in holders if name not in self._proxy.down]
            for name in filter(self._needs_settling, holders):
                self._proxy.admit(Request(next(self._settling), 0, [1, 2, 3], 1, "", 0), (name,))
            self._while_serving(lambda: bool(self._proxy.active_requests))
            self._until(lambda: False, _REST_NS // 10)
            counts = {name: self._backend.count_blocks(name) for name in holders if name not in self._proxy.down}
            for name, blocks in counts.items():
                self._emit(events.BlocksCounted(self._backend.now_ns, name, blocks))
            holders = [name for name, blocks in counts.items() if blocks]
            if not holders:
                return

    def _needs_settling(self, name: str) -> bool:
        """Return whether to send the instance a tiny request, because old engines free blocks only when they step.

        A decode instance may be unable to compute a prompt by itself, so it gets one only if it holds blocks.
        """
        return name in self._stages and (self._stages[name] != "decode" or bool(self._backend.count_blocks(name)))

    def _while_serving(self, busy: Callable[[], bool]) -> None:
        self._progressed_ns = self._backend.now_ns
        while not self._until(lambda: not busy(), self._progressed_ns + TIMEOUT_NS - self._backend.now_ns):
            if self._backend.now_ns >= self._progressed_ns + TIMEOUT_NS:
                self._show_blocked()
                for active in list(self._proxy.active_requests.values()):
                    self._proxy.end(active, "stuck")
                raise _EndedEarly

    def _until(self, done: Callable[[], bool], timeout_ns: int) -> bool:
        """Handle events until `done()`, or return False once that much time has passed."""
        deadline_ns = self._backend.now_ns + timeout_ns
        while not done():
            if self._backend.now_ns >= deadline_ns:
                return False
            fault_ns = self._faults.next_ns
            event = self._backend.wait(deadline_ns if fault_ns is None else min(deadline_ns, fault_ns))
            if event:
                self._emit(event)
            self._faults.fire_due()
        return True

    def _emit(self, event: Event) -> None:
        self._sink(event)
        if isinstance(event, events.CapacityComputed):
            self._max_model_lens.append(event.max_model_len)
        if isinstance(event, events.Observation):
            return
        match event:
            case events.GapHit() | events.ThreadSpun():
                raise _EndedEarly
            case events.InstanceReady(instance=instance):
                self._starting.discard(instance)
                self._proxy.down.discard(instance)
            case events.InstanceDown(instance=instance):
                self._failed |= self._starting & {instance}
                self._proxy.on_down(instance)
            case events.RequestArrived(request=request):
                self._next_number = max(self._next_number, request + 1)
            case events.ProxyCalled():
                self._proxy.on_call(event)
            case events.PromptExpanded():
                self._proxy.on_expanded(event)
            case events.LegAnswered():
                self._progressed_ns = event.time_ns
                self._proxy.on_answer(event)
            case events.LegSubmitted() if isinstance(self._proxy, Client):
                self._proxy.on_leg(event)
            case events.ClientAnswered() if isinstance(self._proxy, Client):
                self._proxy.on_part(event)
            case events.RequestEnded(request=request) if request >= 0:
                self._progress(f"Serving: {self._proxy.ended} of {self._planned} requests ended")
            case events.MoveStarted():
                self._moves += 1
            case events.MoveEnded():
                self._moves -= 1
        self._faults.on(event)

    def _show_blocked(self) -> None:
        for event in self._backend.blocked_threads():
            self._emit(event)

    def _note(self, text: str) -> None:
        self._emit(events.Noted(self._backend.now_ns, text))
