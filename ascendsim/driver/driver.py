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
from ascendsim.scenario.addresses import ec_consumer_addresses
from ascendsim.scenario.roles import behind_the_proxy, connectors_of, extra_keys, roles_of
from ascendsim.scenario.schema import Scenario
from ascendsim.scenario.workload import Request, Traffic

# Longer than upstream's longest time-out, the 480 s for which prefill holds blocks that nobody fetches.
TIMEOUT_NS = 600 * SECOND
_REST_NS = SECOND
RECOUNTS_S = (0, 1, 10, 30, 60, 120, 240, 500, 600)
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
    """A shrinkable backend can take KV blocks away from its engines, so that their caches fill quickly."""

    def shrink_caches(self, tokens: int, requests: float, in_flight: int) -> None:
        """Empty each engine's prefix cache, and leave it room for only so many requests of so many tokens.

        `in_flight` requests will come at once.
        """


class EndedEarly(Exception):
    """The run cannot go on, because of a gap, a hang, or an instance that did not start."""


def _are_partners(scenario: Scenario, one: str, other: str) -> bool:
    """Return whether two instances belong to one data-parallel group."""
    flags = ("data-parallel-address", "data-parallel-rpc-port")
    ours = [scenario.instances[one].args.get(flag) for flag in flags]
    theirs = [scenario.instances[other].args.get(flag) for flag in flags]
    return any(ours) and ours == theirs


class Driver:
    """The driver runs one scenario on a backend, and passes every event of the run to `sink`."""

    def __init__(
        self,
        scenario: Scenario,
        traffic: Traffic,
        backend: Backend,
        sink: Callable[[Event], None],
        progress: Callable[[str], None],
    ) -> None:
        self._scenario = scenario
        self._traffic = traffic
        self._backend = backend
        self._sink = sink
        self._progress = progress
        self._roles = roles_of(scenario)
        self._stages = {name: role.stage for name, role in self._roles.items() if not role.headless}
        proxy_class = Client if scenario.has_real_frontend else Proxy
        self._proxy = proxy_class(
            backend, self._stages, self._decode_first(), traffic.sample, self._emit, streams=scenario.workload.stream
        )
        self._faults = Faults(scenario, backend, self._proxy, self._emit, self._restart)
        self._starting: set[str] = set()
        self._failed: set[str] = set()  # the instances that failed to start
        self._moves = 0  # So many transfers and pool calls are in flight.
        self._progressed_ns = 0  # The time-out for a hang counts from here.
        self._settling = itertools.count(-1, -1)  # Settling requests have negative numbers.
        self._next_number = 0
        self._max_model_lens: list[int] = []

    def run(self, launches: Sequence[Launch]) -> None:
        """Run the scenario from the launch of its instances to their stop. The backend stops in any case."""
        try:
            with contextlib.suppress(EndedEarly):
                self._start(launches)
                self._serve()
                self._fill_caches()
                self._rest()
            for event in self._backend.finish():
                self._sink(event)
        finally:
            self._backend.stop()

    def _decode_first(self) -> list[str]:
        """Return the instances that get a request before its prefill does, when they are its decode side."""
        if self._scenario.proxy == "prefill-first":
            return []
        if self._scenario.proxy == "decode-first":
            return list(self._roles)
        return [name for name, role in self._roles.items() if role.decode_first]

    def _start(self, launches: Sequence[Launch]) -> None:
        """Launch the instances, and wait until all of them are ready."""
        for launch in launches:
            name = launch.name
            role = self._roles[name]
            self._announce(name)
            self._proxy.ec_consumers[name] = ec_consumer_addresses(launch, self._scenario)
            for scope, key in extra_keys(connectors_of(launch.args, self._scenario)):
                self._emit(events.KeyGiven(0, name, scope, key))
            for connector in role.without_recipe:
                self._note(f"{connector} has no recipe, so `no-reuse` expects nothing of it.")
        if self._scenario.has_real_frontend and behind_the_proxy(self._scenario):
            self._starting.add(PROXY)
            self._emit(events.InstanceLaunched(0, instance=PROXY, loads=(), saves=(), host=launches[0].host))
        self._backend.start(launches)
        self._emit(events.ClusterLaunched(self._backend.now_ns))
        self._await_ready()
        self._backend.begin()

    def _announce(self, name: str) -> None:
        """Mark an instance as starting, and tell the checks its role and its host."""
        role = self._roles[name]
        instance = self._scenario.instances[name]
        self._starting.add(name)
        launched = events.InstanceLaunched(
            self._backend.now_ns,
            instance=name,
            loads=role.loads,
            saves=role.saves,
            host=instance.host,
            is_headless=role.headless,
            machine=instance.machine or "",
        )
        self._emit(launched)

    def _restart(self, killed: str) -> None:
        """Restart a killed instance. Its data-parallel partners went down with it, so they are restarted too."""
        partners = [name for name in self._roles if name == killed or _are_partners(self._scenario, name, killed)]
        for name in partners:
            if name in self._proxy.down and name not in self._starting:
                self._announce(name)
                self._backend.restart(name)

    def _await_ready(self) -> None:
        """Wait for the instances that are starting. End the run if one of them does not become ready."""
        if not self._until(lambda: self._starting <= self._failed, self._backend.start_patience_ns):
            self._show_blocked()
        if self._starting:
            raise EndedEarly

    def _serve(self) -> None:
        """Send the workload, and wait until every request has ended and every timed fault has fired."""
        active_requests = self._proxy.active_requests
        concurrency = self._scenario.workload.concurrency or self._traffic.count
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
            self._sleep(ready_ns + request.arrival_ns - self._backend.now_ns)
            self._while_serving(lambda: len(active_requests) >= concurrency)
            self._proxy.admit(request, request.via)
        self._drain()
        while self._faults.next_ns is not None:
            self._sleep(self._faults.next_ns - self._backend.now_ns)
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
        self._emit(events.FillingBegan(self._backend.now_ns, requests=conversations * len(turns)))
        for turn in turns:
            self._sleep(_REST_NS)
            if turn.is_evicted:
                self._backend.shrink_caches(longest, filling.CACHED_REQUESTS, conversations)
            for conversation in range(conversations):
                request = filling.request_of(
                    turn, conversation, self._next_number, self._traffic.vocabulary, self._scenario.seed
                )
                self._proxy.admit(request)
            self._drain()

    def _rest(self) -> None:
        """Wait until no KV is in motion. Then count each instance's blocks, until all are free or time is up."""
        self._progress("Waiting for the cluster to come to rest")
        self._sleep(_REST_NS)
        self._until(lambda: not self._moves and not self._proxy.calls, TIMEOUT_NS)
        holders = [name for name, role in self._roles.items() if role.stage != "encode"]
        rest_ns = self._backend.now_ns
        self._emit(events.RestReached(rest_ns))
        for seconds in RECOUNTS_S:
            self._sleep(rest_ns + seconds * SECOND - self._backend.now_ns)
            holders = [name for name in holders if name not in self._proxy.down]
            for name in filter(self._needs_settling, holders):
                self._proxy.admit(Request(next(self._settling), 0, [1, 2, 3], 1, "", 0), (name,))
            self._drain()
            self._sleep(_REST_NS // 10)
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

    def _drain(self) -> None:
        """Handle events until every active request has ended."""
        self._while_serving(lambda: bool(self._proxy.active_requests))

    def _while_serving(self, busy: Callable[[], bool]) -> None:
        """Handle events while `busy()`. If no instance answers for `TIMEOUT_NS`, end the requests as stuck."""
        self._progressed_ns = self._backend.now_ns
        while not self._until(lambda: not busy(), self._progressed_ns + TIMEOUT_NS - self._backend.now_ns):
            if self._backend.now_ns >= self._progressed_ns + TIMEOUT_NS:
                self._show_blocked()
                for active in list(self._proxy.active_requests.values()):
                    self._proxy.end(active, "stuck")
                raise EndedEarly

    def _sleep(self, duration_ns: int) -> None:
        """Handle events for this long."""
        self._until(lambda: False, duration_ns)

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
        """Pass an event to the sink, and then let the driver, the proxy and the faults react to it."""
        self._sink(event)
        if isinstance(event, events.CapacityComputed):
            self._max_model_lens.append(event.max_model_len)
        if isinstance(event, events.Observation):
            return
        match event:
            case events.GapHit() | events.ThreadSpun():
                raise EndedEarly
            case events.InstanceReady(instance=instance):
                self._starting.discard(instance)
                self._proxy.down.discard(instance)
            case events.InstanceDown(instance=instance):
                if instance in self._starting:
                    self._failed.add(instance)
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
            case events.MoveStarted():
                self._moves += 1
            case events.MoveEnded():
                self._moves -= 1
        self._faults.on(event)

    def _show_blocked(self) -> None:
        """Record where the instances' threads wait, so that a finding can name the line."""
        for event in self._backend.blocked_threads():
            self._emit(event)

    def _note(self, text: str) -> None:
        self._emit(events.Noted(self._backend.now_ns, text))
