"""For a user's own program, the coordinator is also the operating system, the terminal and the model hub."""

import os
import pickle
import signal
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from ascendsim import events
from ascendsim.interfaces import Launch
from ascendsim.launch.capacity import turns_at_once
from ascendsim.launch.setup import Setup
from ascendsim.programs import models
from ascendsim.programs.environment import HOST, HOST_ADDRESS, Environments
from ascendsim.programs.instances import Instances
from ascendsim.protocol.commands import Command, Delivery
from ascendsim.protocol.messages import SCRATCH, ProcessSpec, RunSpec
from ascendsim.protocol.programs import HUB_CACHE, PROGRAM, START, Inherited, Printed
from ascendsim.protocol.services import ConnectionKey
from ascendsim.sim.coordinator import Coordinator
from ascendsim.sim.kv.pool import PoolRules
from ascendsim.sim.native_ops import NativeOps
from ascendsim.sim.network.web import Web
from ascendsim.sim.processes.guests import Guest
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.sim.turns import Process
from ascendsim.sim.world import SimProcess


class Terminal(Protocol):
    """A terminal takes the program's output, and gives its input."""

    def print(self, printed: Printed) -> None: ...

    def read_line(self) -> bytes: ...


@dataclass
class _Member:
    """This is a process's place in the tree of all processes."""

    number: int
    parent: Process | None
    inherited: Inherited  # The processes of its instances get this.
    is_fork: bool = False


class ProgramCoordinator(Coordinator):
    """The processes of the program itself have the instance `PROGRAM`. The target starts those of real instances."""

    def __init__(self, setup: Setup, run: RunSpec, servers: ServerPool, terminal: Terminal, address: str) -> None:
        launches = [Launch(PROGRAM, HOST, "", {"VLLM_HOST_IP": each}, {}) for each in (HOST_ADDRESS, address)]
        rules = PoolRules.of(run.mooncake or (), setup.scenario.mooncake_master)
        super().__init__(run, launches, setup.mocks, setup.log or (lambda line: None), rules, turns_at_once(setup.jobs))
        self.instances = Instances(self)
        self._setup, self._scratch, self._terminal = setup, servers.scratch, terminal
        self._environments = Environments(setup, servers, run.folder)
        self._members: dict[Process, _Member] = {}
        self._configurations: list[tuple[Setup, RunSpec]] = []
        web = Web(self.world, self.addresses, self.faults, self._deliver_web, lambda server, request: (request, None))
        self.forgetters.append(web.forget)
        self.services.update(
            {
                "Programs": self,
                "Requests": self.instances.clients,
                "Web": web,
                "Ops": NativeOps(setup.target, setup.progress),
            }
        )

    # Processes

    def start(self, parent: Process | None, name: str, env: Mapping[str, str], entry: bytes, pipes: list[int]) -> int:
        env, server = self._environments.of_a_process(env)
        child = self.launch(server, SimProcess(PROGRAM, "", HOST, ""), name, env, entry)
        return self._adopt(child, parent, pipes)

    def spawn(self, parent: Process, name: str, env: dict[str, str], entry: bytes, pipes: list[int]) -> int:
        """Start a process for the target. It belongs to the instance that its parent has launched last."""
        instance, server = parent.instance, parent.server
        if instance == PROGRAM:
            instance = [PROGRAM, *self.instances.owned_by([parent])][-1]
            env, server = self._environments.of_a_process(env)
        run = self.instances.living[instance].run if instance in self.instances.living else None
        entry = pickle.dumps((f"{START}:engine", (self._members[parent].inherited, entry)))
        return self._adopt(
            self.launch(server, SimProcess(instance, "", HOST, ""), name, env, entry, run), parent, pipes
        )

    def copy(self, parent: Process, thread: int, pipes: list[int]) -> int:
        """Do what `os.fork` does."""
        self.turns.await_answer(parent)
        assert isinstance(parent.guest, Guest)
        child = Process(parent.instance, "fork", HOST, "", guest=parent.guest.fork(), server=parent.server)
        self.processes.append(child)
        spec = ProcessSpec(self._run, child.instance, child.name, len(self.processes), HOST, {})
        self.deliver(child, Delivery.forked, spec, thread)
        return self._adopt(child, parent, pipes, is_fork=True)

    def _adopt(self, child: Process, parent: Process | None, pipes: list[int], *, is_fork: bool = False) -> int:
        inherited = self._members[parent].inherited if parent else Inherited(os.getcwd())
        self._members[child] = _Member(len(self.processes), parent, inherited, is_fork)
        self._pipes.hold(child, pipes)
        return len(self.processes)

    def family(self, process: Process, number: int) -> dict[int, int]:
        members = (self._members[each] for each in self._below(self.processes[number - 1]) if each.exit_code is None)
        return {each.number: self._members[each.parent].number if each.parent else 0 for each in members}

    def _below(self, process: Process) -> list[Process]:
        """Return the process and all its descendants."""
        found = [process]
        for each, member in self._members.items():
            if member.parent in found:
                found.append(each)
        return found

    def leave(self, process: Process, code: int) -> Generator[Any, Any, None]:
        yield from self.instances.rest(self.instances.owned_by([process]))
        self.end(process, code)

    def kill(self, process: Process, number: int, code: int) -> Generator[Any, Any, None]:
        """End a process. If the program does that to a process of an instance, it stops the whole instance."""
        victim = self.processes[number - 1]
        if process.instance == PROGRAM and victim.exit_code is None:
            names = self.instances.owned_by([victim]) if victim.instance == PROGRAM else [victim.instance]
            yield from self.instances.rest(names)
            for name in names:
                self._stop(name, code)
        self.end(victim, code)

    def end(self, process: Process, code: int) -> None:
        if process.exit_code is not None:
            return
        member = self._members[process]
        for name in self.instances.owned_by([process]):
            self._stop(name, -signal.SIGTERM)
        for each, other in self._members.items():
            if other.is_fork and other.parent is process:  # Its OS process cannot outlive that of its parent.
                self.end(each, -signal.SIGKILL)
        if member.parent and member.is_fork:  # The parent is asked to end it.
            self.turns.await_answer(member.parent)
        super().end(process, code)
        if member.parent and process.instance == PROGRAM:
            self.deliver(member.parent, Delivery.child_ended, member.number, code)
        if not self.living(process.instance):
            self._stop(process.instance, code)

    def held_by_others(self, process: Process, device: int) -> int:
        others = (each for each in self.processes if each.instance != process.instance or process.instance == PROGRAM)
        return sum(self.turns.ask(each, Command.memory_held, device) or 0 for each in others if each is not process)

    # Instances

    def download(self, process: Process, name: str) -> str | None:
        """Put a model's small files into the hub's cache. Return what we lack of that model."""
        try:
            setup = models.setup_for(name, {}, self._setup)
            files, lack = setup.model.files, models.doubt_about(setup)
        except models.NoModelError as error:
            files, lack = {}, str(error)
        models.write_into_the_hubs_cache(files, name, self._scratch / HUB_CACHE)
        return lack

    def configure(
        self, process: Process, model: str, args: dict[str, Any], inherited: Inherited
    ) -> tuple[int, RunSpec] | str:
        self._members[process].inherited = inherited
        try:
            setup = models.setup_for(model.replace(SCRATCH, str(self._scratch)), args, self._setup)
        except models.NoModelError as error:
            return str(error)
        folder = models.write_for_a_run(setup, model, Path(self._run.folder))
        run = replace(
            self._run, model_folder=str(folder), shape=setup.model.shape, quantisation=setup.model.quantisation
        )
        if doubt := models.doubt_about(setup):
            self.world.emit(events.MadeUpUsed, "lacked", doubt)
        self._configurations.append((setup, run))
        return len(self._configurations) - 1, run

    def launch_instance(self, process: Process, configuration: int) -> str:
        return self.instances.launch(process, *self._configurations[configuration])

    def emit(self, process: Process, event: events.Event) -> None:
        if isinstance(event, events.Crashed | events.InstanceReady) and event.instance not in self.instances.living:
            if event.instance != PROGRAM:
                return  # This only follows from the end of the instance.
        elif isinstance(event, events.InstanceReady):
            self.instances.living[event.instance].is_ready = True
        super().emit(process, event)

    def take_down(self, instance: str) -> None:
        self._close(instance, -signal.SIGKILL, events.InstanceDown, "error")

    def _stop(self, instance: str, code: int) -> None:
        self._close(instance, code, events.InstanceStopped, "aborted")

    def _close(self, instance: str, code: int, kind: events.EventKind[[str]], outcome: events.Outcome) -> None:
        if self.instances.living.pop(instance, None) is None:
            return
        for process in self.living(instance):
            self.end(process, code)
        self.instances.clients.end_all(instance, outcome)
        self.instances.clients.end_hand_offs(instance)
        self.world.emit(kind, instance)
        partners = self._groups.partners(instance)
        self._groups.leave(instance)
        for other in partners if kind is events.InstanceDown else ():  # Their next collective would fail.
            self.take_down(other)

    # Input and output

    def print(self, process: Process, printed: Printed) -> None:
        """Pass output on to the nearest ancestor that may have redirected it, or else to the terminal."""
        member = self._members[process]
        while member.parent and (member.parent.instance != PROGRAM or member.parent.exit_code is not None):
            member = self._members[member.parent]
        if member.parent:
            self.deliver(member.parent, Delivery.child_printed, member.number, printed)
        else:
            self._terminal.print(printed)

    def read_line(self, process: Process) -> bytes:
        return self._terminal.read_line()

    def _deliver_web(self, receiver: SimProcess, key: ConnectionKey, *message: Any) -> None:
        assert isinstance(receiver, Process)
        if self.proxy_clock:
            self.deliver(receiver, Delivery.learn, self.proxy_clock)
        self.deliver(receiver, Delivery.web, key, *message)
