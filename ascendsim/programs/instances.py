"""Each engine that a program starts is an instance. This module announces them, and counts their blocks at rest."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ascendsim import events
from ascendsim.driver.driver import RECOUNTS_S
from ascendsim.events import SECOND
from ascendsim.launch.setup import Setup
from ascendsim.launch.text_tokenizer import MADE_UP
from ascendsim.programs.models import doubt_about
from ascendsim.protocol.commands import Command
from ascendsim.protocol.messages import RunSpec
from ascendsim.scenario.roles import Role, connectors_of, extra_keys, roles_of
from ascendsim.sim.coordinator import Coordinator
from ascendsim.sim.own_clients import OwnClients
from ascendsim.sim.turns import Process


@dataclass
class Instance:
    """An instance belongs to the process of the program that has its frontend."""

    owner: Process
    setup: Setup
    run: RunSpec
    role: Role
    is_ready: bool = False


class Instances:
    """This class knows the instances of one simulation."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._world = coordinator, coordinator.world
        self.living: dict[str, Instance] = {}
        self.setups: dict[str, Setup] = {}  # of all that were ever launched
        self.clients = OwnClients(coordinator, lambda name: self.living[name].role.stage if name in self.living else "")

    def launch(self, owner: Process, setup: Setup, run: RunSpec) -> str:
        name, [given] = f"instance{len(self.setups) + 1}", setup.scenario.instances.values()
        scenario = setup.scenario.model_copy(update={"instances": {name: given}})
        self.setups[name], role = replace(setup, scenario=scenario), roles_of(scenario)[name]
        self.living[name] = Instance(owner, setup, run, role)
        self._world.emit(events.InstanceLaunched, name, role.loads, role.saves, owner.host)
        for scope, key in extra_keys(connectors_of(given.args, scenario)):
            self._world.emit(events.KeyGiven, name, scope, key)
        self.describe(name)
        return name

    def describe(self, name: str) -> None:
        """Tell the report what has stood in for the instance's model."""
        setup = self.living[name].setup
        for text in (MADE_UP, *setup.notes):
            self._world.emit(events.Noted, text)
        if doubt := doubt_about(setup):
            self._world.emit(events.MadeUpUsed, "lacked", doubt)

    def owned_by(self, processes: Sequence[Process]) -> list[str]:
        return [name for name, instance in self.living.items() if instance.owner in processes]

    def runs_in_its_owner(self, name: str) -> bool:
        return not self._coordinator.living(name)

    def rest(self, names: Sequence[str]) -> Generator[Any, Any, None]:
        """Count the blocks of the instances that have no request, until all are free or time is up."""
        idle = holders = self._idle(names)
        if not idle:
            return
        yield self._world.env.timeout(SECOND)
        for name in idle:
            self.clients.end_hand_offs(name)
        rest_ns = self._world.now_ns
        self._world.emit(events.RestReached)
        for seconds in RECOUNTS_S:
            yield self._world.env.timeout(max(0, rest_ns + seconds * SECOND - self._world.now_ns))
            counts = {name: sum(filter(None, self._ask(name, Command.count_blocks))) for name in self._idle(holders)}
            for name, blocks in counts.items():
                self._world.emit(events.BlocksCounted, name, blocks)
            if not (holders := [name for name, blocks in counts.items() if blocks]):
                break
        found = [
            event for name in self._idle(idle) for answer in self._ask(name, Command.at_rest) for event in answer or ()
        ]
        if any(isinstance(event, events.KVEventsReplayed) for event in found):
            self._world.events += self._coordinator.list_pools()
        self._world.events += found

    def _idle(self, names: Sequence[str]) -> list[str]:
        ready = (name for name in names if name in self.living and self.living[name].is_ready)
        return [name for name in ready if name not in self.clients.busy]

    def _ask(self, name: str, command: Any) -> list[Any]:
        processes = self._coordinator.living(name) or [self.living[name].owner]
        return [self._coordinator.turns.ask(process, command) for process in processes]
