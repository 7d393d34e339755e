"""This module serves a scenario's cluster to real clients, and saves what has arrived."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ascendsim.files.saving import write_atomically, write_beside
from ascendsim.launch.text_tokenizer import MADE_UP, with_text_tokenizer
from ascendsim.live.arrivals import MOST_LISTED, Arrivals
from ascendsim.live.backend import LiveBackend
from ascendsim.live.door import Door
from ascendsim.live.driver import LiveDriver
from ascendsim.protocol.oracle import Sample
from ascendsim.replay.judging import Judge
from ascendsim.replay.options import Options, with_options
from ascendsim.replay.preparing import blank_report, find_inputs, prepare
from ascendsim.replay.progress import Progress
from ascendsim.report.report import Report
from ascendsim.scenario.cluster import plan_cluster
from ascendsim.scenario.models import find_model
from ascendsim.scenario.saving import scenario_text
from ascendsim.scenario.schema import Scenario, Workload
from ascendsim.sim.processes.servers import ServerPool

_NAMES = "served-model-name"


@dataclass
class Endpoint:
    """An endpoint serves one cluster. Clients know its model by `names`, unless the instances name it themselves."""

    scenario: Scenario
    names: Sequence[str]
    door: Door
    arrivals: Arrivals | None = None
    _notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.scenario.faults and not self.scenario.as_written:
            self._notes.append("The scenario's faults were left out, with its workload.")
        changes = {"frontend": "real", "workload": Workload(), "faults": [], "matrix": {}, "expect": {}}
        self.scenario = self.scenario.model_copy(update=changes)

    def serve(
        self,
        options: Options,
        servers: ServerPool,
        on_ready: Callable[[], threading.Event],
        warn: Callable[[str], None],
    ) -> Report:
        """Serve until the event that `on_ready` returns is set. Then judge the cluster at rest."""
        scenario = with_options(self._named(), options)
        inputs = find_inputs(scenario, options)
        blank = blank_report(scenario, options, inputs)
        if blank.unsupported:
            return blank
        setup = prepare(scenario, options, inputs)
        plain = find_model(scenario.model_copy(update={"frontend": "stand-in", "proxy_script": None}))
        model = with_text_tokenizer(plain, setup.target.runtime)
        notes = tuple(dict.fromkeys([MADE_UP, *setup.notes, *model.notes, *self._notes]))
        setup = replace(setup, model=model, notes=notes, sample=Sample(), most_requests=None, has_own_clients=True)
        observers = [*options.observers, Progress(setup, 0).on]
        if self.arrivals is not None:
            observers.append(self.arrivals.on)
        judge = Judge(setup, tuple(observers))
        backend = LiveBackend(setup, servers, self._on_prompt)
        LiveDriver(setup.scenario, inputs.traffic, backend, judge.on, self.door, on_ready, warn).run(
            plan_cluster(setup.scenario)
        )
        return judge.report(blank)

    def _on_prompt(self, number: int, prompt: Sequence[int], most_tokens: int) -> None:
        if self.arrivals is not None:
            self.arrivals.on_prompt(number, prompt, most_tokens)

    def _named(self) -> Scenario:
        names = list(dict.fromkeys([*self.names, self.scenario.model]))
        instances = {
            name: each.model_copy(update={"args": {_NAMES: names} | each.args})
            for name, each in self.scenario.instances.items()
        }
        return self.scenario.model_copy(update={"instances": instances})

    def save(self, file: Path, **changes: Any) -> None:
        """Write a scenario that replays what has arrived."""
        assert self.arrivals is not None
        if len(self.arrivals) > MOST_LISTED:
            trace = write_beside(file.with_suffix(".jsonl"), self.arrivals.trace())
            changes["workload"] = {"trace": trace.name}
        elif self.arrivals:
            changes["workload"] = {"arrivals": self.arrivals.listed()}
        write_atomically(file, scenario_text(self.scenario, faults=self.arrivals.faults() or None, **changes))
