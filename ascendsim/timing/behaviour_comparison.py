"""This module takes two targets through the same steps, in several orders, for the `behaviour` check.

A value that is cached on first use is wrong only after some other kind of step came first.
"""

from collections.abc import Iterator
from dataclasses import replace

from ascendsim.checks.behaviour import InputsDiffer, ModelCalls, OnlyBasePasses, differences
from ascendsim.events import to_ns
from ascendsim.findings import Finding, Gap
from ascendsim.protocol.messages import Watch
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.report import Report
from ascendsim.scenario.roles import connectors_of
from ascendsim.scenario.schema import Instance, Scenario, Workload
from ascendsim.sim.processes.servers import ServerPool

# Which requests share a step must not depend on either target's speed, so they come one by one or all at once.
_REQUESTS = {"requests": 3, "input_tokens": (20, 300), "output_tokens": (3, 6)}


def compare_behaviour(
    scenario: Scenario, ours: Options, theirs: Options, servers: ServerPool
) -> tuple[list[Finding], list[Gap], list[str]]:
    """Return the findings, and a gap or a note for each order of steps that could not be compared."""
    found: dict[object, Finding] = {}
    gaps, notes = [], []

    def keep_first(finding: Finding) -> None:
        found.setdefault(finding.identity("cause"), finding)

    for order, variant, dummies in _orders(scenario):
        (mine, my_calls), (base, base_calls) = (_run(variant, each, dummies, servers) for each in (ours, theirs))
        for finding in differences(my_calls, base_calls, base.target, order):
            # If the base does not pass, its own tokens may be the wrong ones.
            if base.verdict == "pass" or not isinstance(finding.details, InputsDiffer):
                keep_first(finding)
        if base.verdict == "pass" and mine.verdict in ("fail", "refused"):
            first = mine.findings[0]
            details = OnlyBasePasses(base.target, order, first.where, first.details)
            keep_first(Finding.at(to_ns(first.time_s), first.instance, details, first.where, first.stack))
        elif blind := next((each for each in (mine, base) if each.verdict == "unsupported"), None):
            gaps.append(Gap(f"one order of steps ({order}) on {blind.target}, which needs {blind.unsupported[0].what}"))
        elif lacking := next((each for each in (base, mine) if each.verdict != "pass"), None):
            notes.append(
                f"`behaviour` could not finish one order ({order}): it is {lacking.verdict} on {lacking.target}."
            )
    return list(found.values()), gaps, notes


def _run(scenario: Scenario, options: Options, dummies: bool, servers: ServerPool) -> tuple[Report, ModelCalls]:
    calls = ModelCalls()
    watching = replace(options, watch=Watch(inputs=True, dummy_steps=dummies), observers=(calls.on,))
    return replay(scenario.model_copy(update={"scale": "cut"}), watching, servers), calls


def _orders(scenario: Scenario) -> Iterator[tuple[str, Scenario, bool]]:
    def variant(instances: dict[str, Instance], concurrency: int | None) -> Scenario:
        workload = Workload.model_validate(_REQUESTS | {"concurrency": concurrency, "images": scenario.workload.images})
        return scenario.model_copy(update={"instances": instances, "workload": workload, "faults": [], "budget": None})

    instances = scenario.instances
    yield "with a dummy step before each request", variant(instances, 1), True
    if any(connectors_of(instance.args, scenario) for instance in instances.values()):
        yield "one request at a time", variant(instances, 1), False
        return
    name, first = next(iter(instances.items()))
    yield "in one batch", variant({name: first}, None), False
    yield "split into prefill and decode, which starts with connector-only steps", variant(_split(first), 1), False


def _split(instance: Instance) -> dict[str, Instance]:
    size = {"dp_size": 1, "tp_size": int(instance.args.get("tensor-parallel-size", 1))}
    config = {
        "kv_connector": "MooncakeConnectorV1",
        "kv_port": 36000,
        "kv_connector_extra_config": {"prefill": size, "decode": size},
    }
    return {
        side: instance.model_copy(
            update={
                "host": side,
                "stage": None,
                "args": instance.args | {"kv-transfer-config": config | {"kv_role": role}},
            }
        )
        for side, role in (("prefill", "kv_producer"), ("decode", "kv_consumer"))
    }
