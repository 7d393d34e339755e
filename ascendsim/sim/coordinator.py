"""The coordinator owns the simulated processes of one run, and serves their requests. `turns.py` lets them run."""

import functools
import signal
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

from ascendsim.events import SECOND, Crashed, Event, GapHit, InstanceDown
from ascendsim.interfaces import Launch
from ascendsim.launch.user_mocks import UserMocks
from ascendsim.protocol.commands import Arguments, Command, Declared, Delivery
from ascendsim.protocol.messages import OWN_CRASH, Launched, Packed, ProcessSpec, RunSpec, Span, Turn
from ascendsim.protocol.services import NOT_YET, Services, Wait
from ascendsim.protocol.vector_clocks import NOTHING, VectorClock, joined
from ascendsim.sim.faults import Faults
from ascendsim.sim.kv.memcache import MemCache
from ascendsim.sim.kv.mooncake_engine import TransferEngines
from ascendsim.sim.kv.mooncake_store import Stores
from ascendsim.sim.kv.pool import PoolRules
from ascendsim.sim.network.addresses import Addresses
from ascendsim.sim.network.collectives import Collectives
from ascendsim.sim.network.http import Http
from ascendsim.sim.network.pipes import Pipes
from ascendsim.sim.network.zmq_network import Network
from ascendsim.sim.processes.fork_server import ForkServer
from ascendsim.sim.processes.guests import GuestConnection, StalledError
from ascendsim.sim.turns import Process, Turns
from ascendsim.sim.world import SimProcess, World

# An engine that waits for KV polls with empty steps, a thousand a second, and some waits last minutes. While
# nothing reaches the instance only the clock can change what a poll sees, so polls are thinned out: a deadline is
# noticed late by up to two such pauses. Anything that reaches the instance ends the pause at once.
_IDLE_DIVISOR = 8
_LONGEST_IDLE_NS = 2 * SECOND
_STACK_FRAMES = 30
_zeros = functools.lru_cache(64)(bytes)  # The KV of a request that is not checked is all zeros.


class Coordinator:
    """The coordinator owns the processes of one run, and the services that they use."""

    def __init__(
        self,
        run: RunSpec,
        launches: Sequence[Launch],
        mocks: UserMocks,
        log: Callable[[str], None],
        pool_rules: PoolRules,
        most_running: int = 1,
    ) -> None:
        self.world = world = World(run.seed)
        self.granule_bytes = run.granule_bytes
        self.turns = Turns(world, self, most_running)
        self.processes: list[Process] = []
        self.faults = Faults(world)
        self.proxy_clock = NOTHING
        self.fork: Callable[[ForkServer], GuestConnection] = lambda server: server.fork()
        self._run, self._log = run, log
        hosts = {a.host: [b.env["VLLM_HOST_IP"] for b in launches if b.host == a.host] for a in launches}
        self._machines = {each.name: each.machine for each in launches}
        self.addresses = Addresses(world, hosts)
        self._network = Network(world, self.addresses, mocks.transport, self.faults)
        self._pipes = Pipes()
        engines = TransferEngines(world, self, self.faults, mocks.transfer)
        self._stores = Stores(world, self, self.faults, mocks.new_store, pool_rules, engines.engines)
        self._memcache = MemCache(world, self, self.faults, mocks.new_store)
        self._groups = Collectives(world)
        self._chosen: dict[int | None, dict[int, int]] = {}  # Scripts and grammars have decided these tokens.
        self.http = Http(world)
        self.services: Services = {
            "Processes": self,
            "Zmq": self._network,
            "Pipes": self._pipes,
            "Groups": self._groups,
            "Metaserver": self.http,
            "MemCache": self._memcache,
            "Engines": engines,
            "Faults": self.faults,
            "Store": self._stores,
        }
        self.forgetters: list[Callable[[SimProcess], None]] = [
            self._network.forget,
            self._pipes.forget,
            self._stores.forget,
        ]
        world.on_activity = self._retry_waits

    def launch(
        self,
        server: ForkServer,
        place: SimProcess,
        name: str,
        env: dict[str, str],
        entry: bytes,
        run: RunSpec | None = None,
    ) -> Process:
        process = Process(place.instance, name, place.host, place.container, guest=self.fork(server), server=server)
        self.processes.append(process)
        spec = ProcessSpec(run or self._run, place.instance, name, len(self.processes), place.host, env)
        self.deliver(process, Delivery.start, spec, entry)
        return process

    def begin(self, run: RunSpec) -> None:
        """Replace the seed of the boot with the run's own seed."""
        self._run, self.fork = run, lambda server: server.fork()
        self.world.reseed(run.seed)
        for process in self.processes:
            match process.inbox:
                case [("start", spec, entry), *_]:  # It has had no turn yet.
                    process.inbox[0] = "start", replace(spec, run=run), entry
                case _:
                    self.turns.ask(process, Command.begin, run)

    def deliver(
        self,
        process: Process,
        delivery: Declared[Arguments, None],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> None:
        """Put a message into a process's inbox, and give the process a turn now."""
        process.inbox.append((delivery.__name__, *arguments))
        self.turns.wake(process, self.world.now_ns)

    def living(self, instance: str) -> list[Process]:
        return [process for process in self.processes if process.instance == instance and process.exit_code is None]

    def list_pools(self) -> list[Event]:
        return [*self._stores.listings(), *self._memcache.listings()]

    def take_down(self, instance: str) -> None:
        if processes := self.living(instance):
            for process in processes:
                self.end(process, -signal.SIGKILL)
            self.world.emit(InstanceDown, instance=instance)
            for other in self._groups.partners(instance):  # their next collective would fail
                self.take_down(other)

    def end(self, process: Process, code: int) -> None:
        if process.exit_code is None:
            self.turns.await_answer(process)  # What it does to files must not depend on how far it has got.
            process.exit_code = code
            process.waits.clear()
            process.guest.end()
            for forget in self.forgetters:
                forget(process)

    # Requests of the service "process"

    def emit(self, process: Process, event: Event) -> None:
        self.world.events.append(event)
        if isinstance(event, Crashed) and event.fatal:
            # `vllm serve` exits once any of its processes dies. All that its shutdown would add is noise.
            self.take_down(event.instance)

    def tell_proxy(self, process: Process, clock: VectorClock) -> None:
        self.proxy_clock = joined(self.proxy_clock, clock)

    def spawn(self, parent: Process, name: str, env: dict[str, str], entry: bytes, pipes: list[int]) -> int:
        self._pipes.hold(self.launch(parent.server, parent, name, env, entry), pipes)
        return len(self.processes)

    def exit(self, process: Process, code: int) -> None:
        self.end(process, code)

    def kill(self, process: Process, number: int, code: int) -> Generator[Any, Any, None] | None:
        self.end(self.processes[number - 1], code)
        return None

    def look_at_the_clock(self, process: Process) -> None:
        """Do nothing. The call has ended a long turn, so `--timeout` can take effect."""

    def choose(self, process: Process, request: int | None, prefix: int, token: int) -> None:
        self._chosen.setdefault(request, {})[prefix] = token

    def take_chosen(self, process: Process | None, request: int) -> dict[int, int]:
        return self._chosen.pop(request, {})

    def held_by_others(self, process: Process, device: int) -> int:
        """Return how many bytes of the device the processes of other instances hold."""
        beside = (each for each in self.processes if self._machine_of(each) == self._machine_of(process))
        others = (each for each in beside if each.instance != process.instance)
        return sum(self.turns.ask(each, Command.memory_held, device) or 0 for each in others)

    def _machine_of(self, process: Process) -> str:
        return self._machines.get(process.instance) or process.host

    def exit_code(self, process: Process, number: int) -> int | None:
        return self.processes[number - 1].exit_code

    def poll(self, process: Process, items: list[tuple[str, int, int]], timeout_ns: int | None) -> Wait[Any]:
        """Wait for sockets and pipes, and return the events of each item."""

        def attempt() -> Any:
            events = [
                self._network.ready(process, number, wanted) if kind == "zmq" else self._pipes.readable(process, number)
                for kind, number, wanted in items
            ]
            return events if any(events) else NOT_YET

        return Wait(attempt, timeout_ns, [0] * len(items))

    def idle(self, process: Process, since_ns: int) -> Wait[Any]:
        activity = self.world.last_activity_ns
        last_ns = activity[process.instance]
        pause_ns = min((self.world.now_ns - max(since_ns, last_ns)) // _IDLE_DIVISOR, _LONGEST_IDLE_NS)
        return Wait(lambda: NOT_YET if activity[process.instance] == last_ns else None, pause_ns)

    # Memory, as Mooncake reaches it

    def alive(self, process: SimProcess) -> bool:
        return isinstance(process, Process) and process.exit_code is None

    def read(self, process: SimProcess, spans: Sequence[Span]) -> list[bytes | None]:
        contents: list[Packed | None] | None = self._reach(process, Command.read_memory, spans) if spans else None
        return [_zeros(data) if isinstance(data, int) else data for data in contents or [None] * len(spans)]

    def write(self, process: SimProcess, pieces: Sequence[tuple[int, bytes]], writer: str) -> bool:
        packed = [(address, len(data) if data == _zeros(len(data)) else data) for address, data in pieces]
        return bool(self._reach(process, Command.write_memory, packed, writer, self.world.now_ns))

    def announce(self, process: SimProcess, launch: Launched, spans: Sequence[Span], writes: bool) -> None:
        self._reach(process, Command.note_transfer, launch, spans, writes)

    def _reach(
        self,
        process: SimProcess,
        command: Declared[Arguments, Any],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Any:
        assert isinstance(process, Process)
        answer = self.turns.ask(process, command, *arguments, **options)
        if isinstance(answer, str):
            self.world.emit(GapHit, instance=process.instance, where=None, what=answer)
            return None
        return answer

    # Turns

    def _retry_waits(self, instance: str) -> None:
        for process in self.living(instance):
            process.retry()

    def take_turn(self, process: Process, turn: Turn) -> None:
        """Record what a turn has seen, and serve its requests at the time that it has reached."""
        for time_ns, line in turn.log:
            self._log(f"[{time_ns / SECOND:.4f} {process.instance}/{process.name}] {line}")
        self.world.events += turn.observations
        if turn.requests:
            self.world.after(turn.reached_ns - self.world.now_ns, lambda: self._serve(process, turn))

    def take_loss(self, process: Process, error: Exception) -> None:
        """Report a process that has died or stalled. No native code of the target's runs here, so that is a gap."""
        stack = None
        if isinstance(error, StalledError):
            what = str(error)
        elif stack := _fatal_stack(process.server.log.read_text(errors="replace")):
            what = f"the death of process {process.name} in native code, or in ascendsim's own"
        else:
            what = f"the death of process {process.name} by a signal from outside, which is mostly for lack of memory"
        self.world.emit(GapHit, instance=process.instance, where=None, what=what, traceback=stack)
        self.end(process, -signal.SIGKILL)

    def _serve(self, process: Process, turn: Turn) -> None:
        for ticket, operation, arguments in turn.requests:
            if process.exit_code is not None:
                return
            service, _, method = operation.partition(".")
            result = getattr(self.services.get(service), method)(process, *arguments)
            if ticket is not None:
                self._answer(process, ticket, result)

    def _answer(self, process: Process, ticket: int, result: Any) -> None:
        if isinstance(result, Wait):
            process.wait(self.world, result, lambda value: self.deliver(process, Delivery.reply, ticket, value))
        elif isinstance(result, Generator):
            self.world.env.process(self._answer_later(process, ticket, result))
        else:
            self.deliver(process, Delivery.reply, ticket, result)

    def _answer_later(self, process: Process, ticket: int, work: Generator[Any, Any, Any]) -> Generator[Any, Any, None]:
        self.deliver(process, Delivery.reply, ticket, (yield from work))


def _fatal_stack(log: str) -> str | None:
    """Return the innermost frames of the Python stack that a fatal signal has printed, if there was one."""
    if OWN_CRASH in log:
        return log.rpartition(OWN_CRASH)[2]
    _, fatal, report = log.rpartition("Fatal Python error")
    if not fatal:
        return None
    frames = [line for line in report.rpartition("Current thread")[2].splitlines() if line.startswith("  File ")]
    return "\n".join([fatal + report.partition("\n")[0], *frames[:_STACK_FRAMES]])
