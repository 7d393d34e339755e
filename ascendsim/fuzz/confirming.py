"""This module replays each saved failure on a real backend."""

import itertools
from dataclasses import replace

from ascendsim.errors import AscendsimError
from ascendsim.findings import Finding
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.fuzz import Failure, FuzzReport, Replayed
from ascendsim.report.output.junit import summary
from ascendsim.report.report import Report
from ascendsim.scenario.faults import Timed
from ascendsim.scenario.loading import load
from ascendsim.scenario.schema import Scenario
from ascendsim.sim.processes.servers import ServerPool

_MUCH_SLOWER = 2


def confirmed(report: FuzzReport, options: Options, servers: ServerPool) -> FuzzReport:
    """Return the report, with the result of each failure's replay on the backend that `options` names."""
    options = replace(options, runner="real", seed=None)
    failures = [
        replace(failure, replayed=_replayed(failure, finding, options, servers))
        for failure, finding in zip(report.failures, report.findings, strict=False)
    ]
    return replace(report, failures=failures)


def _replayed(failure: Failure, finding: Finding, options: Options, servers: ServerPool) -> Replayed:
    """Replay one failure. If it does not show on a much slower backend, try again with longer pauses."""

    def shows(report: Report) -> bool:
        errors = {each.identity("check") for each in report.findings if each.severity == "error"}
        return finding.identity("check") in errors

    options.progress(f"Replaying {failure.scenario} on {options.backend}")
    scenario = load(failure.scenario)
    how = ""
    try:
        real = replay(scenario, options, servers)
        if not shows(real) and (real_ms := real.metrics.get("mean_e2el_ms")):
            sim = replay(scenario, replace(options, backend="sim", target=real.target), servers)
            factor = real_ms / (sim.metrics.get("mean_e2el_ms") or real_ms)
            if factor > _MUCH_SLOWER:
                real = replay(stretched(scenario, factor, 2 * real_ms / 1000), options, servers)
                how = f" (the pauses were up to {factor:.0f} times as long)"
    except AscendsimError as error:  # The campaign's own results still count.
        return Replayed(options.backend, None, error.problem)
    is_unjudged = not shows(real) and real.unsupported
    return Replayed(options.backend, None if is_unjudged else shows(real), summary(real) + how)


def stretched(scenario: Scenario, factor: float, enough_s: float) -> Scenario:
    """Return the scenario for a slower machine, where its requests would overlap. No pause grows past enough_s."""
    arrivals = scenario.workload.arrivals or ()
    timed = [each for each in scenario.faults if isinstance(each, Timed)]
    times = sorted({0.0, *(each.at for each in arrivals), *(each.at for each in timed)})
    pauses = (max(end - start, min((end - start) * factor, enough_s)) for start, end in itertools.pairwise(times))
    later = dict(zip(times, itertools.accumulate(pauses, initial=0.0), strict=True))
    moved = [each.model_copy(update={"at": later[each.at]}) for each in arrivals]
    faults = [
        each.model_copy(update={"at": later[each.at]}) if isinstance(each, Timed) else each for each in scenario.faults
    ]
    workload = scenario.workload.model_copy(update={"arrivals": moved} if moved else {})
    return scenario.model_copy(update={"workload": workload, "faults": faults})
