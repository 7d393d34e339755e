"""This module is the `sim` backend."""

import itertools
import math
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ascendsim.errors import TargetError
from ascendsim.events import SECOND, Event, GapHit, InstanceDown, InstanceReady, KVEventsReplayed, Noted, TokensCompared
from ascendsim.interfaces import Fault, Launch, Leg
from ascendsim.launch.capacity import turns_at_once
from ascendsim.launch.setup import Setup
from ascendsim.launch.user_mocks import mock_error
from ascendsim.protocol import oracle
from ascendsim.protocol.commands import Arguments, Command, Declared, Delivery, Server
from ascendsim.protocol.messages import (
    FRONTEND,
    MODEL_FOLDER,
    Coverage,
    HttpRequest,
    ImportFailure,
    MockFailed,
    ProcessSpec,
)
from ascendsim.protocol.services import ConnectionKey
from ascendsim.scenario import drafters
from ascendsim.scenario.cluster import contained, sharing_devices, spans_instances
from ascendsim.scenario.faults import NativeError
from ascendsim.sim.coordinator import Coordinator
from ascendsim.sim.kv import pool_configs
from ascendsim.sim.kv.pool import PoolRules
from ascendsim.sim.native_ops import NativeOps
from ascendsim.sim.network.http import METASERVER
from ascendsim.sim.network.web import Reader, Web
from ascendsim.sim.processes.fork_server import ForkServer, ServerKey
from ascendsim.sim.processes.guests import StalledError
from ascendsim.sim.processes.servers import ServerPool, default_order, environment
from ascendsim.sim.processes.terminal import terminal
from ascendsim.sim.processes.warm.messages import Order
from ascendsim.sim.snapshots import Snapshot
from ascendsim.sim.turns import Process
from ascendsim.sim.world import SimProcess
from ascendsim.targets.target import Target


def registered_connectors(
    target: Target, servers: ServerPool, generation: str = "A2", coverage: Coverage = ""
) -> list[tuple[str, str, str | None]]:
    """Return the kind, the name and the module of each connector that the target registers."""

    order = replace(default_order(target), key=ServerKey.of(target, generation, coverage=coverage))
    answer = servers.surviving(lambda: servers.server(order).ask(Server.connectors))
    if isinstance(answer, str):
        remedy = "`ascendsim run single` on it shows where."
        raise TargetError(f"cannot list its connectors, because importing it fails: {answer}", remedy, target.name)
    return answer


def try_import(module: str, setup: Setup, servers: ServerPool) -> ImportFailure | None:
    """Import a module of the target in a process of its own, after all that a server imports."""
    key = ServerKey.of(setup.target, setup.device.generation, coverage="package")
    order = replace(default_order(setup.target), key=key)
    spec = ProcessSpec(setup.run_spec(servers.scratch, ""), "import", "frontend", 0, "", order.env)

    def attempt() -> ImportFailure | None:
        process = servers.server(order).fork()
        try:
            failure = process.ask(Server.try_import, spec, module)
        except (EOFError, ConnectionError, StalledError):
            return ImportFailure("a process that dies or stalls", None, True)
        finally:
            process.end()
        return failure

    return servers.surviving(attempt)


class SimBackend:
    """This `Backend` runs each instance as simulated processes under a coordinator."""

    start_patience_ns = 600 * SECOND
    serve = f"{FRONTEND}:serve"  # This function is an instance's first process.

    def __init__(self, setup: Setup, servers: ServerPool, snapshot: Snapshot | None = None) -> None:
        self._setup, self._servers, self._snapshot = setup, servers, snapshot
        self._folder = self._snapshot.folder if self._snapshot else Path(tempfile.mkdtemp(dir=servers.scratch))
        self._launches: dict[str, Launch] = {}
        self._frontends: dict[str, Process] = {}
        self._waiting: dict[str, set[str]] = {}
        self._deadline_s = math.inf
        self._is_at_rest = False

    @property
    def now_ns(self) -> int:
        return self._coordinator.world.now_ns if self._frontends else 0

    def start(self, launches: Sequence[Launch]) -> None:
        setup, self._launches = self._setup, {launch.name: launch for launch in launches}
        for name, content in setup.model.files.items():
            (self._folder / MODEL_FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / MODEL_FOLDER / name).write_text(content)
        pool_configs.write_defaults(self._folder)
        self._run = setup.run_spec(self._folder, MODEL_FOLDER)
        native = [Fault(**fault.model_dump()) for fault in setup.scenario.faults if isinstance(fault, NativeError)]
        sharers, mooncake = sharing_devices(launches), setup.mooncake_version()
        calls = frozenset(fault.call for fault in native)
        self._run = replace(self._run, mooncake=mooncake, failing_calls=calls, shares_devices=any(sharers.values()))
        if setup.cut:
            full_args = {name: self._arguments(args) for name, args in setup.cut.full_args.items()}
            self._run = replace(self._run, cut=replace(setup.cut, full_args=full_args))
        booting = replace(self._run, seed=0, sample=oracle.Sample())
        if self._snapshot:  # Other workloads will start from this boot.
            booting = replace(booting, most_requests=None)
        rules = PoolRules.of(mooncake or (), setup.scenario.mooncake_master)
        log = setup.log or (lambda line: None)
        self._coordinator = Coordinator(booting, launches, setup.mocks, log, rules, turns_at_once(setup.jobs))
        for fault in native:
            self._coordinator.faults.plan(fault)
        self._coordinator.services["Ops"] = NativeOps(setup.target, setup.progress)
        coordinator = self._coordinator
        self._web = Web(coordinator.world, coordinator.addresses, coordinator.faults, self._deliver, self._watch)
        coordinator.services["Web"] = self._web  # A connector may start an HTTP server of its own.
        coordinator.forgetters.append(self._web.forget)
        if self._snapshot:
            self._coordinator.fork = self._snapshot.forker()
        alone = {launch.name for launch in launches if not spans_instances(launch.args)}
        self._waiting = {name: earlier & alone for name, earlier in sharers.items()}
        for name, earlier in self._waiting.items():
            for other in sorted(earlier):
                self._coordinator.world.emit(Noted, text=f"{name} shares a device with {other}, and starts after it.")
        self._start_next()
        self._deadline_s = time.monotonic() - terminal.waited_s + (setup.timeout_s or math.inf)

    def _start_next(self, settled: str = "") -> None:
        """Start each instance once the earlier ones on its devices are ready or down, so that it sees their memory."""
        for name, earlier in list(self._waiting.items()):
            earlier.discard(settled)
            if not earlier:
                del self._waiting[name]
                self.restart(name)

    def begin(self) -> None:
        living = [each for each in self._coordinator.processes if each.exit_code is None]
        for process in living:
            self._coordinator.turns.await_answer(process)
        if self._snapshot:
            self._snapshot.branch(living)
        self._coordinator.begin(self._run)

    def restart(self, instance: str) -> None:
        launch = self._launches[instance]
        env, place = self._environment(launch), SimProcess(instance, "", launch.host, launch.container)
        main = f"{FRONTEND}:configure" if self._setup.scenario.instances[instance].configure_only else self.serve
        entry = pickle.dumps((main, (self._arguments(launch.args), self._setup.set_aside.get(instance, {}))))
        self._frontends[instance] = self._coordinator.launch(self._server(env), place, "frontend", env, entry)

    def _arguments(self, args: Mapping[str, Any]) -> dict[str, Any]:
        own = contained(args, self._setup.scenario)
        if drafters.has_draft_model(own.get("speculative-config")):
            own["speculative-config"]["model"] = f"{MODEL_FOLDER}/{drafters.FOLDER}"
        return own

    @property
    def metaserver_url(self) -> str:
        return METASERVER

    def answer_call(self, call: int, status: int) -> None:
        self._coordinator.http.answer(call, status)

    def submit(self, instance: str, leg: Leg) -> None:
        self._tell(self._frontends[instance], Delivery.submit, leg)

    def abort(self, instance: str, request: int) -> None:
        self._tell(self._frontends[instance], Delivery.abort, request)

    def inject(self, fault: Fault) -> None:
        coordinator = self._coordinator
        if fault.kind == "thread-switches":
            for process in coordinator.processes:
                coordinator.deliver(process, Delivery.switch_threads, fault.chance)
        elif fault.kind == "preempt":
            for process in coordinator.living(fault.instance):
                coordinator.deliver(process, Delivery.fill_cache)
        elif fault.kind in ("reload", "sleep"):
            for process in coordinator.living(fault.instance)[:1]:  # The first is its frontend.
                coordinator.deliver(process, Delivery.maintain, fault.kind, fault.level)
        elif fault.kind == "slow-worker":
            living = coordinator.living(fault.instance)
            workers = [each for each in living if "worker" in each.name] or [e for e in living if "engine" in e.name]
            for process in workers[fault.worker :][:1]:
                coordinator.deliver(process, Delivery.slow_down, fault.factor, fault.seconds)
        else:
            coordinator.faults.plan(fault, self._launches[fault.instance].host if fault.instance else "")

    def shrink_caches(self, tokens: int, requests: float, in_flight: int) -> None:
        for process in self._coordinator.processes:
            self._coordinator.deliver(process, Delivery.shrink_cache, tokens, requests, in_flight)

    def kill(self, instance: str) -> None:
        self._coordinator.take_down(instance)

    def wait(self, until_ns: int) -> Event | None:
        world = self._coordinator.world
        self._coordinator.turns.until_ns = until_ns
        while not world.events and world.env.peek() <= until_ns:
            world.env.step()
            if time.monotonic() - terminal.waited_s > self._deadline_s:
                world.emit(
                    GapHit,
                    instance=None,
                    where=None,
                    what=f"a run of over {self._setup.timeout_s:g} s. Raise --timeout",
                )
        if not world.events:
            if until_ns > world.now_ns:
                world.env.run(until_ns)
            return None
        event = world.events.popleft()
        if isinstance(event, InstanceReady | InstanceDown):
            self._start_next(event.instance)
        if isinstance(event, MockFailed):
            raise mock_error(self._setup.scenario, event.interface, event.what)
        return event

    def count_blocks(self, instance: str) -> int:
        self._is_at_rest = True
        counts = [
            self._coordinator.turns.ask(each, Command.count_blocks) for each in self._coordinator.living(instance)
        ]
        return sum(filter(None, counts))

    def blocked_threads(self) -> Sequence[Event]:
        answers = (
            self._coordinator.turns.ask(process, Command.blocked_threads) for process in self._coordinator.processes
        )
        return [event for answer in answers for event in answer or ()]

    def verify(self, instance: str, leg: Leg, tokens: Sequence[int]) -> Iterable[Event]:
        chosen = self._coordinator.take_chosen(None, leg.request)  # The grammar of an offered tool may have decided.
        expected = oracle.expected_tokens(self._setup.model.shape, leg.prompt, tokens, leg.adapter, chosen)
        if self._setup.sample.sparse:
            expected[1:] = (
                token if token == oracle.NOT_COMPUTED else right
                for token, right in zip(tokens[1:], expected[1:], strict=True)
            )
        return [
            TokensCompared(
                self.now_ns, request=leg.request, instance=instance, tokens=tuple(tokens), expected=tuple(expected)
            )
        ]

    def finish(self) -> Iterable[Event]:
        if not self._is_at_rest:
            return ()
        answers = (self._coordinator.turns.ask(process, Command.at_rest) for process in self._coordinator.processes)
        found = [event for answer in answers for event in answer or ()]
        has_kv_events = any(isinstance(event, KVEventsReplayed) for event in found)
        return [*self._coordinator.list_pools(), *found] if has_kv_events else found

    def stop(self) -> None:
        if self._frontends:
            self._coordinator.turns.abandon()
            for process in self._coordinator.processes:
                self._coordinator.end(process, 0)
        if self._snapshot:
            self._snapshot.tidy()
        else:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _deliver(self, receiver: SimProcess, key: ConnectionKey, *message: Any) -> None:
        assert isinstance(receiver, Process)
        self._tell(receiver, Delivery.web, key, *message)

    def _watch(self, server: SimProcess, request: HttpRequest) -> tuple[HttpRequest, Reader | None]:
        return request, None

    def _tell(
        self,
        process: Process,
        delivery: Declared[Arguments, None],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> None:
        if clock := self._coordinator.proxy_clock:
            self._coordinator.deliver(process, Delivery.learn, clock)
        self._coordinator.deliver(process, delivery, *arguments, **options)
        self._coordinator.world.notify_activity(process.instance)

    def _environment(self, launch: Launch) -> dict[str, str]:
        def note(text: str) -> None:
            self._coordinator.world.emit(Noted, text)

        return environment({**launch.env, **pool_configs.variables(launch, self._setup.scenario, self._folder, note)})

    def _server(self, env: dict[str, str]) -> ForkServer:
        setup = self._setup
        key = ServerKey.of(setup.target, setup.device.generation, self._hash_seed(env), coverage=setup.watch.coverage)
        server = self._servers.server(
            Order(key, env, tuple(setup.model.architectures)), setup.log or (lambda line: None)
        )
        if (
            "vision_config" in setup.model.config
            and "tokenizer.json" in setup.model.files
            and not (self._snapshot and self._snapshot.taken)
        ):
            server.load_model(env, (), self._folder / MODEL_FOLDER)
        if self._snapshot:
            server.use_huge_pages()
        return server

    def _hash_seed(self, env: Mapping[str, str]) -> str:
        """Return the instance's hash seed. Where Python would draw one, take one that no other instance has set."""
        seed = env.get("PYTHONHASHSEED", "")
        if seed.isascii() and seed.isdecimal() and int(seed) < 2**32:
            return seed
        taken = {launch.env.get("PYTHONHASHSEED") for launch in self._launches.values()}
        return next(seed for seed in map(str, itertools.count()) if seed not in taken)
