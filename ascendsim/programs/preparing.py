"""This module finds all that a program's run needs, before the program has named any model."""

import os
import site
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim.errors import AscendsimError, suggest
from ascendsim.launch.setup import Setup
from ascendsim.protocol.messages import Cut
from ascendsim.protocol.notes import LAYERS_CUT
from ascendsim.protocol.oracle import Sample
from ascendsim.protocol.programs import ProgramSpec
from ascendsim.replay.options import Options, with_options
from ascendsim.replay.preparing import blank_report, find_inputs, prepare
from ascendsim.report.report import Report
from ascendsim.scenario.loading import overridden
from ascendsim.scenario.schema import Scenario
from ascendsim.targets.cache import Cache
from ascendsim.targets.runtime import ensure_serving, ensure_testing

_SETTINGS = ("device", "draft_acceptance", "mocks", "mooncake", "mooncake_master", "runner", "scale", "seed", "target")


@dataclass(frozen=True)
class Prepared:
    """This is what each simulation of one program, or of one suite, begins with."""

    setup: Setup
    program: ProgramSpec
    blank: Report


def settings_of(overrides: Sequence[str], *, scale: str) -> Scenario:
    """Return a scenario that has only settings. The program itself brings the instances and the workload."""
    for override in overrides:
        if (key := override.partition("=")[0].partition(".")[0]) not in _SETTINGS:
            raise AscendsimError(f"a program has no setting '{key}'", suggest(key, _SETTINGS), f"--set {override}")
    # As with `python`, a checkout in the working folder comes before any release.
    target = {"target": os.getcwd()} if Path("vllm_ascend/__init__.py").is_file() else {}
    scenario = Scenario.model_validate({"instances": {"any": {}}, "as_written": True, "scale": scale, **target})
    return overridden(scenario, overrides)


def prepare_program(settings: Scenario, options: Options, *, is_suite: bool) -> Prepared:
    scenario = with_options(settings, options)
    inputs = find_inputs(scenario, options)
    setup, cache = prepare(scenario, options, inputs), Cache(progress=options.progress)
    is_cut = scenario.scale == "cut"
    notes = (*setup.target.notes, *([LAYERS_CUT] if is_cut and scenario.runner == "real" else []))
    setup = replace(setup, sample=Sample(), most_requests=None, cut=Cut({}, {}) if is_cut else None, notes=notes)
    setup = replace(setup, serving=ensure_serving(setup.target.vllm, cache), has_own_clients=True)
    packages = (setup.serving, ensure_testing(cache)) if is_suite else (setup.serving,)
    site_packages = (*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else []))
    program = ProgramSpec(tuple(map(str, packages)), site_packages, is_suite)
    return Prepared(setup, program, blank_report(scenario, options, inputs))
