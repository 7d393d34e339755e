"""This module accounts for the device's idle time in a steady decode step, and compares two targets."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ascendsim.checks.steady import KINDS, Steady, SteadySteps
from ascendsim.errors import AscendsimError
from ascendsim.events import Hint, Site
from ascendsim.findings import Gap, verdict_of
from ascendsim.protocol.messages import Watch
from ascendsim.replay.options import Options, with_options
from ascendsim.replay.preparing import find_target
from ascendsim.replay.running import replay
from ascendsim.report.bubble import Advice, BubbleReport, OtherSteps
from ascendsim.report.report import Report
from ascendsim.scenario.devices import find_device
from ascendsim.scenario.scale import at_full_scale
from ascendsim.scenario.schema import Scenario, source_of
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.timing.behaviour_comparison import compare_behaviour
from ascendsim.timing.recorded import recorded_bubble
from ascendsim.timing.shares import changes, lines_of, rows_of

PHASES = ("output", "schedule", "engine", "prepare", "forward-context", "forward", "connector", "sample")
_ADVICE = {
    "repeated": "{what} is done twice a step on unchanged data. The first time is at {first}",
    "pageable-copy": "a copy from pageable memory blocks the host. Pin its source, and pass non_blocking=True",
    "early-sync": "this {op} waits until the device is idle, although the step has more to launch",
    "needless-sync": "without this {op}, this run has no race. Other workloads, or other arguments, may still need it",
}


def measure(
    scenario: Scenario, options: Options, servers: ServerPool, steady: SteadySteps | None = None
) -> tuple[Report, Steady | None]:
    steady = steady or SteadySteps()
    watching = replace(options, watch=replace(options.watch, sites=True), observers=(*options.observers, steady.on))
    report = replay(at_full_scale(scenario), watching, servers)
    usual = next(iter(steady.usual().values()), None)
    if usual is None and report.verdict == "pass":
        remedy = "Give each request at least 8 output tokens."
        raise source_of(scenario).error(("workload",), "the run has no steady decode step", remedy)
    return report, usual


def bubble(
    scenario: Scenario, options: Options, against: str | None, servers: ServerPool, *, tries_syncs: bool = True
) -> BubbleReport:
    scenario = with_options(scenario, options)
    if options.backend != "sim":
        if against:
            raise AscendsimError("--against compares counts that only the simulator sees", "Leave --backend out.")
        return recorded_bubble(scenario, options, servers)
    other = replace(options, target=against, observers=(), watch=replace(options.watch, spans=False))
    if against:
        if scenario.runner == "light":
            raise AscendsimError("the light runner issues no ops of the target's to compare", "Use --runner real.")
        find_target(scenario, other)  # so that a bad one is refused before the first run
    report, usual = measure(scenario, options, servers, steps := SteadySteps())
    fitted = "profile" in (options.device or find_device(scenario)).fitted_to
    command = report.replay and report.replay.replace("ascendsim run", "ascendsim bubble", 1)
    result = replace(BubbleReport(**vars(report)), timing="calibrated" if fitted else "estimated", replay=command)
    if usual is None:
        return result
    idle_ms = {phase: usual.idle_ns[phase] / usual.steps / 1e6 for phase in PHASES if usual.idle_ns[phase]}
    result = replace(result, instance=usual.first.instance, per_step=per_step(usual), phases_ms=idle_ms)
    if scenario.runner == "light":
        return replace(result, notes=[*result.notes, "The light runner's counts are typical ones, not this target's."])
    hints = [_advice(hint) for hint, steps in usual.hints.items() if 2 * steps > usual.steps]
    hints += (
        _slow_call(site, counts) for site, counts in steps.slow_calls.items() if len(counts) > 1 or "copy" in site.op
    )
    if tries_syncs and report.verdict == "pass" and not against:
        hints += map(_advice, _needless_syncs(usual, scenario, options, servers))
    others = [
        OtherSteps(kind, per_step(group), rows_of(group), lines=lines_of(rows_of(group)))
        for kind, group in steps.others(usual.first.instance).items()
    ]
    result = replace(result, sites=rows_of(usual), lines=lines_of(rows_of(usual)), hints=hints, other_steps=others)
    return _compared(result, steps, scenario, options, other, servers) if against else result


def _needless_syncs(usual: Steady, scenario: Scenario, options: Options, servers: ServerPool) -> Iterator[Hint]:
    """Run the scenario again for each explicit sync, and let that sync order nothing."""
    for site in {site.where: site for site, _ in usual.first.sites if "synchronize" in site.op and site.where}.values():
        without = replace(options, observers=(), watch=Watch(without_sync=site.where))
        if replay(at_full_scale(scenario.model_copy(update={"budget": None})), without, servers).verdict == "pass":
            yield Hint("needless-sync", site)


def per_step(usual: Steady) -> dict[str, float]:
    counts, idle_ns = dict(usual.first.counts), sum(usual.idle_ns.values())
    return {kind: counts.get(kind, 0) for kind in KINDS} | {
        "bubble_ms": idle_ns / usual.steps / 1e6,
        "step_ms": usual.duration_ns / usual.steps / 1e6,
        "bubble_share": idle_ns / max(1, usual.duration_ns),
        "steps": usual.steps,
        "requests": usual.first.requests,
    }


def _compared(
    result: BubbleReport, steps: SteadySteps, scenario: Scenario, options: Options, other: Options, servers: ServerPool
) -> BubbleReport:
    base, theirs = measure(scenario.model_copy(update={"budget": None}), other, servers, their_steps := SteadySteps())
    if theirs is None or base.verdict == "unsupported":
        reasons = [gap.what for gap in base.unsupported] + [each.message for each in base.findings]
        gaps = [
            *result.unsupported,
            Gap(f"a comparison with {base.target}, on which the run is {base.verdict}: {reasons[0]}"),
        ]
        return replace(result, unsupported=gaps, verdict=verdict_of(result.findings, gaps))
    found, gaps, notes = compare_behaviour(scenario, replace(other, target=options.target), other, servers)
    against: dict[str, Any] = {"target": base.target, **per_step(theirs)}
    usual = next(iter(steps.usual().values()))
    own, base_others = steps.others(usual.first.instance), their_steps.others(theirs.first.instance)
    others = [
        replace(each, against=per_step(group), changes=changes(own[each.kind], group))
        if (group := base_others.get(each.kind))
        else each
        for each in result.other_steps
    ]
    findings = [*found, *result.findings]
    return replace(
        result,
        against=against,
        changes=changes(usual, theirs),
        other_steps=others,
        findings=findings,
        unsupported=[*result.unsupported, *gaps],
        verdict=verdict_of(findings, [*result.unsupported, *gaps]),
        notes=[*result.notes, *notes],
        replay=result.replay and f"{result.replay} --against {shlex.quote(base.target)}",
    )


def _advice(hint: Hint) -> Advice:
    what = "a host-to-device copy" if hint.site.kind == "h2d_copies" else hint.site.op
    first = hint.first and f"{hint.first.where} in {hint.first.function}"
    message = _ADVICE[hint.kind].format(what=what, op=hint.site.op, first=first)
    return Advice(hint.kind, message, f"{hint.site.where} in {hint.site.function}")


def _slow_call(site: Site, counts: list[int]) -> Advice:
    message = f"`{site.source}` runs up to {max(counts):,} {site.op}, in {len(counts)} of the steps"
    return Advice("slow-call", message, f"{site.where} in {site.function}")
