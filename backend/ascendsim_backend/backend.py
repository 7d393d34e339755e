"""This module implements `Backend` on real processes."""

import json
import math
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ascendsim import events
from ascendsim.errors import TargetError
from ascendsim.events import SECOND, Event
from ascendsim.interfaces import Fault, Launch, Leg
from ascendsim.launch.setup import Setup
from ascendsim.launch.user_mocks import mock_error
from ascendsim.protocol.messages import MockFailed
from ascendsim.scenario.cluster import DEVICES, workers_of
from ascendsim.scenario.roles import connectors_of
from ascendsim.scenario.schema import Instance
from ascendsim.scenario.set_aside import Part, set_aside
from ascendsim_backend import cpu_binding, namespace, npu_binding, reference
from ascendsim_backend.cluster import Cluster
from ascendsim_backend.commands import MASTER, Commands
from ascendsim_backend.completions import completion
from ascendsim_backend.devices import Devices
from ascendsim_backend.logs import Logs
from ascendsim_backend.reference import Case, Logprobs
from ascendsim_backend.shared_faults import SharedFaults
from ascendsim_backend.supervisor.handle import Supervisor
from ascendsim_backend.supervisor.service import Service
from ascendsim_backend.weights import find_weights

_MASTER_NS, _ANSWER_NS = 30 * SECOND, 600 * SECOND
_ON_A_CPU = "Times were measured on this machine's CPU, with reference kernels. They say nothing about an NPU."


class _NoReferenceError(Exception):
    """The plain instance could not give the output with which a run's tokens are compared."""


class RealBackend:
    """This backend runs a scenario on real `vllm serve` processes, on a CPU or on NPUs."""

    start_patience_ns = 1800 * SECOND  # weights are loaded, and graphs compiled

    def __init__(self, setup: Setup, scratch: Path, interrupted: Callable[[], bool]) -> None:
        self._setup = replace(setup, host_network=setup.host_network or namespace.is_waived())
        self._interrupted = interrupted
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._launches: dict[str, Launch] = {}
        self._faults = SharedFaults(self._folder)
        self._early: list[Event] = []
        self._logprobs: dict[tuple[int, str], list[Logprobs]] = defaultdict(list)
        self._cases: list[Case] = []
        self._profiles: list[events.ProfileRecorded] = []

    @property
    def now_ns(self) -> int:
        return self._cluster.now_ns if self._launches else 0

    @property
    def metaserver_url(self) -> str:
        return str(self._supervisor.ask(Service.metaserver_url))

    def answer_call(self, call: int, status: int) -> None:
        self._supervisor.tell(Service.answer_call, call, int(status))

    def start(self, launches: Sequence[Launch]) -> None:
        setup, scenario = self._setup, self._setup.scenario
        connectors = [each for launch in launches for each in connectors_of(launch.args, scenario)]
        pooled = any(each.recipe and each.recipe.medium == "pool" and not each.recipe.children for each in connectors)
        if setup.backend == "cpu":
            self._binding = cpu_binding.bind(
                setup, self._folder, mooncake=any(each.kind == "kv" for each in connectors)
            )
        else:
            self._binding = npu_binding.bind(
                setup, mooncake=pooled or any("Mooncake" in each.name for each in connectors)
            )
        if scenario.faults:
            self._faults.create()
        self._logs = Logs(setup.logs)
        self._supervisor = Supervisor(
            self._folder, self._logs.file("ascendsim supervisor"), isolated=not setup.host_network
        )
        self._weights = find_weights(setup, self._binding)
        lacking: dict[Part, bool] = {
            "the weights' files": self._weights.random,
            "the tokenizer": not self._weights.has_tokenizer,
            "tool calls": not self._weights.has_tokenizer,
        }
        _, aside = set_aside(scenario, [part for part, is_lacking in lacking.items() if is_lacking])
        launches = [
            replace(each, args=_without(each.args, aside.flags[each.name]), env=_without(each.env, aside.names))
            for each in launches
        ]
        self._commands = Commands(setup, self._binding, self._weights, self._supervisor, self._folder, self._logs)
        self._devices = Devices(scenario, self._binding.devices)
        launches = [self._devices.placed(each, scenario.instances[each.name]) for each in launches]
        self._cluster = Cluster(setup, self._supervisor, self._logs, self._interrupted)
        self._launches = {launch.name: launch for launch in launches}
        self._early = [events.RealRunBegan(0, str(self._logs.folder))]
        self._early += [events.Noted(0, text) for text in aside.notes()]
        if setup.backend == "cpu":
            self._early.append(events.Noted(0, _ON_A_CPU))
        setup.progress(f"Logs go to {self._logs.folder}")
        if pooled:
            self._start_master()
        for command in [self._commands.server(launch, scenario.instances[launch.name]) for launch in launches]:
            self._cluster.start(command)

    def begin(self) -> None:
        """Do nothing, because on a real backend the seed picks only the requests."""

    def submit(self, instance: str, leg: Leg) -> None:
        self._send(self._launches[instance], leg, 1 if leg.request in self._setup.sample else None)

    def abort(self, instance: str, request: int) -> None:
        self._supervisor.tell(Service.abort, instance, request)

    def inject(self, fault: Fault) -> None:
        self._faults.add(fault)

    def kill(self, instance: str) -> None:
        self._cluster.end(instance)

    def restart(self, instance: str) -> None:
        self._cluster.start(self._commands.server(self._launches[instance], self._setup.scenario.instances[instance]))

    def wait(self, until_ns: int) -> Event | None:
        event = self._early.pop(0) if self._early else self._cluster.wait(until_ns)
        match event:
            case MockFailed():
                raise mock_error(self._setup.scenario, event.interface, event.what)
            case events.Crashed(instance=instance) if instance == MASTER:
                raise self._no_master()
            case events.LegAnswered() if event.logprobs:
                self._logprobs[event.request, event.instance] += event.logprobs
            case events.ProfileRecorded():
                self._profiles.append(event)
                return self.wait(until_ns)
        return event

    def count_blocks(self, instance: str) -> int:
        return sum(self._supervisor.ask(Service.question, instance, "count_blocks"))

    def blocked_threads(self) -> Sequence[Event]:
        answers = [(name, self._supervisor.ask(Service.question, name, "blocked")) for name in self._launches]
        return [events.ThreadBlocked(self.now_ns, name, *place) for name, places in answers for place in places]

    def verify(self, instance: str, leg: Leg, tokens: Sequence[int]) -> Iterable[Event]:
        """Keep the output for `finish`.

        The plain instance runs last, so it needs no device of its own and disturbs no timing.
        """
        self._cases.append(Case(instance, leg, tokens, self._logprobs.pop((leg.request, instance), [])))
        return ()

    def finish(self) -> Iterator[Event]:
        for name in list(self._cluster.running):
            self._cluster.end(name)
        for profile in self._profiles:
            self._setup.progress("Analysing the profile")
            if problem := self._binding.job("analyse_profile", profile.folder, self._setup.backend):
                remedy = "torch_npu needs CANN's msprof on PATH, and a folder that you own. The recording is kept."
                raise TargetError(f"the profile could not be analysed:\n{problem}", remedy, profile.folder)
            yield profile
        groups: dict[str, list[Case]] = defaultdict(list)
        for case in () if self._cluster.timed_out else self._cases:
            groups[json.dumps(reference.plain_args(self._launches[case.instance].args))].append(case)
        for index, cases in enumerate(groups.values()):
            try:
                yield from self._compare(f"plain instance {index + 1}", cases)
            except _NoReferenceError as error:
                yield events.GapHit(self.now_ns, None, None, f"`wrong-kv` without a plain instance: {error}")

    def stop(self) -> None:
        if hasattr(self, "_supervisor"):
            self._supervisor.close()
            if self._setup.log:
                self._logs.follow(self._setup.log)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _send(self, launch: Launch, leg: Leg, top_logprobs: int | None) -> None:
        keys = launch.args.get("api-key") or launch.env.get("VLLM_API_KEY") or self._binding.env.get("VLLM_API_KEY")
        key = keys[0] if isinstance(keys, list) else keys
        self._supervisor.tell(
            Service.submit, launch.name, completion(leg, top_logprobs, key, "" if self._weights.random else " ")
        )

    def _start_master(self) -> None:
        self._cluster.start(self._commands.master())
        event = self._cluster.wait(self.now_ns + _MASTER_NS)
        if not isinstance(event, events.InstanceReady) and not self._cluster.timed_out:
            raise self._no_master()

    def _no_master(self) -> TargetError:
        remedy = f"Run `ascendsim doctor --backend {self._setup.backend}`."
        return TargetError(f"mooncake_master does not run:\n{self._logs.last_words(MASTER)}", remedy)

    def _compare(self, name: str, cases: list[Case]) -> Iterator[Event]:
        if any(len(case.logprobs) < len(case.tokens) for case in cases):
            raise _NoReferenceError("the servers gave no log-probabilities to compare")
        model = self._launches[cases[0].instance]
        own, args = self._setup.scenario.instances[model.name], reference.plain_args(model.args)
        devices = ",".join(model.env.get(DEVICES, "").split(",")[: workers_of(args)])
        plain = replace(model, name=name, env={**model.env, DEVICES: devices}, args=args | {"port": 8000})
        allowed = reference.tolerance(self._cluster.engines[model.name].dtype, args)
        self._setup.progress("Starting a plain instance, to compare the output with")
        self._cluster.start(self._commands.server(plain, Instance(env=own.env), plain=True))
        while not isinstance(self._from(name, self.start_patience_ns), events.InstanceReady):
            pass
        self._setup.progress("Comparing the output")
        reference.compare(cases, lambda legs: self._generate(plain, legs), allowed)
        self._cluster.end(name)
        for case in cases:
            compared = tuple(case.tokens[: len(case.expected)]), tuple(case.expected), tuple(case.deviations)
            yield events.TokensCompared(self.now_ns, case.leg.request, case.instance, *compared, allowed)
        deviations = [deviation for case in cases for deviation in case.deviations]
        how = f"by at most {max(deviations):.2g}" if math.isfinite(max(deviations)) else "beyond measure"
        text = f"`wrong-kv` compared {len(deviations)} tokens with a plain instance. Log-probabilities differ {how}"
        yield events.Noted(self.now_ns, f"{text}, and the tolerance is {allowed:g}.")

    def _generate(self, plain: Launch, legs: Sequence[Leg]) -> list[tuple[list[int], list[Logprobs]]]:
        outputs: dict[int, tuple[list[int], list[Logprobs]]] = {leg.request: ([], []) for leg in legs}
        for leg in legs:
            self._send(plain, leg, reference.TOP_LOGPROBS)
        for _ in legs:
            while True:
                if isinstance(answer := self._from(plain.name, _ANSWER_NS), events.LegAnswered):
                    outputs[answer.request][0].extend(answer.tokens)
                    outputs[answer.request][1].extend(answer.logprobs)
                    if answer.finish == "length":
                        break
                    if answer.finish:
                        raise _NoReferenceError(answer.error or answer.finish)
        return list(outputs.values())

    def _from(self, name: str, timeout_ns: int) -> Event:
        """Return the instance's next event."""
        deadline_ns = self.now_ns + timeout_ns
        while event := self._cluster.wait(deadline_ns):
            if isinstance(event, events.GapHit):
                raise _NoReferenceError(f"it needs {event.what}")
            if getattr(event, "instance", None) == name:
                if isinstance(event, events.Crashed):
                    raise _NoReferenceError(event.message)
                return event
        raise _NoReferenceError("it does not answer")


def _without(values: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}
