"""This module checks that the parts of a scenario agree with each other, which the schema cannot express."""

import itertools

from ascendsim.errors import suggest
from ascendsim.scenario.cluster import workers_of
from ascendsim.scenario.document import KeyPath
from ascendsim.scenario.faults import Abort, Kill, NativeError, Partition, Preempt, SlowWorker
from ascendsim.scenario.schema import Scenario, source_of

_DRAWN = ("input_tokens", "output_tokens", "shared_prefix_tokens", "prefixes", "rate")
_INSIDE = "It is counted inside input_tokens: shorten it."


def check_references(scenario: Scenario) -> None:
    _check_workload(scenario)
    _check_arrivals(scenario)
    _check_faults(scenario)
    if scenario.slo and not (scenario.slo.ttft_ms or scenario.slo.tpot_ms):
        raise source_of(scenario).error(("slo",), "it sets no limit", "Give ttft_ms, tpot_ms or both.")


def _check_workload(scenario: Scenario) -> None:
    error, workload = source_of(scenario).error, scenario.workload
    if workload.trace and "workload.trace" not in source_of(scenario).overridden:
        clashing = workload.model_fields_set.intersection((*_DRAWN, "images", "arrivals"))
        if clashing:
            key = min(clashing)
            raise error(("workload", key), f"a trace has its own {key}", "Remove it, or remove the trace.")
    has_both = any((each.turns or workload.turns) > 1 and each.images for each in workload.arrivals)
    if has_both or (workload.turns > 1 and workload.images):
        raise error(("workload", "turns"), "a request with images has only one turn", "Remove turns, or images.")
    if workload.shared_prefix_tokens > workload.input_tokens[0]:
        problem = f"the shared prefix is longer than the shortest prompt, of {workload.input_tokens[0]} tokens"
        raise error(("workload", "shared_prefix_tokens"), problem, _INSIDE)


def _check_arrivals(scenario: Scenario) -> None:
    error, workload = source_of(scenario).error, scenario.workload
    path = ("workload", "arrivals")
    drawn_keys = workload.model_fields_set.intersection(_DRAWN)
    if workload.arrivals and drawn_keys:
        key = min(drawn_keys)
        raise error(("workload", key), f"`arrivals` takes the place of {key}", "Remove one of them.")
    if workload.arrivals and "requests" in workload.model_fields_set and workload.requests > len(workload.arrivals):
        problem = f"`arrivals` lists only {len(workload.arrivals)} requests"
        raise error(("workload", "requests"), problem, "Lower it, or leave it out.")
    for index, (earlier, later) in enumerate(itertools.pairwise(workload.arrivals), 1):
        if later.at < earlier.at:
            raise error((*path, index), "this request arrives before the one above it", "List them in order.")
    for index, arrival in enumerate(workload.arrivals):
        if arrival.shared_prefix_tokens > arrival.input_tokens:
            raise error((*path, index), "the shared prefix is longer than the prompt", _INSIDE)
        if len(set(arrival.via)) < len(arrival.via):
            raise error((*path, index, "via"), "it names one instance twice", "Name it once.")
        for name in arrival.via:
            _check_instance(scenario, (*path, index, "via"), name)


def _check_faults(scenario: Scenario) -> None:
    error, workload = source_of(scenario).error, scenario.workload
    for index, fault in enumerate(scenario.faults):
        if isinstance(fault, Kill | Preempt | Partition | SlowWorker) or (
            isinstance(fault, NativeError) and fault.instance
        ):
            _check_instance(scenario, ("faults", index, "instance"), fault.instance)
        if isinstance(fault, Abort) and fault.request >= workload.count and not workload.trace:
            remedy = f"Requests count from 0, so the last one is {workload.count - 1}."
            raise error(("faults", index, "request"), f"there is no request {fault.request}", remedy)
        if isinstance(fault, SlowWorker) and fault.worker >= workers_of(scenario.instances[fault.instance].args):
            raise error(("faults", index, "worker"), f"there is no worker {fault.worker}", "Workers count from 0.")
        if isinstance(fault, Partition) and len({each.host for each in scenario.instances.values()}) < 2:
            raise error(("faults", index), "a partition lies between hosts", "Give an instance another `host`.")


def _check_instance(scenario: Scenario, path: KeyPath, name: str) -> None:
    if name not in scenario.instances:
        raise source_of(scenario).error(path, f"there is no instance '{name}'", suggest(name, scenario.instances))
