"""This module replays each saved failure on a real backend."""

from dataclasses import replace

from ascendsim.errors import AscendsimError
from ascendsim.replay import Options, replay
from ascendsim.report.fuzz import Failure, FuzzReport, Replayed
from ascendsim.report.junit import summary
from ascendsim.scenario.loading import load
from ascendsim.sim.servers import ServerPool


def confirmed(report: FuzzReport, options: Options, servers: ServerPool) -> FuzzReport:
    def replayed(failure: Failure) -> Replayed:
        options.progress(f"Replaying {failure.scenario} on {options.backend}")
        try:
            real = replay(load(failure.scenario), replace(options, runner="real", seed=None), servers)
        except AscendsimError as error:  # The campaign's own results still count.
            return Replayed(options.backend, None, error.problem)
        shows = any(each.check == failure.check and each.severity == "error" for each in real.findings)
        return Replayed(options.backend, shows or (None if real.unsupported else False), summary(real))

    return replace(report, failures=[replace(each, replayed=replayed(each)) for each in report.failures])
