"""This module runs the two kinds of `ascendsim fuzz`. After an interruption, both still give what they have found."""

import math
import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

from ascendsim.cli.options import Common
from ascendsim.errors import AscendsimError
from ascendsim.files.cache_folder import cache_folder
from ascendsim.files.saving import make_folder
from ascendsim.fuzz import saving
from ascendsim.fuzz.campaign import Campaign
from ascendsim.fuzz.execute import FuzzTarget
from ascendsim.parallel.factory import make_executor
from ascendsim.replay.options import with_options
from ascendsim.replay.preparing import blank_report, find_target
from ascendsim.report.fuzz import FuzzReport
from ascendsim.report.output.files import ReportFiles
from ascendsim.scenario.scale import at_full_scale
from ascendsim.scenario.schema import Scenario
from ascendsim.search import corpus, reporting
from ascendsim.search.branches import Reach, Source
from ascendsim.search.exploring import Explorer
from ascendsim.search.scenarios import CELL_TIMEOUT_S, largest_scenario
from ascendsim.search.space import space_of
from ascendsim.targets.cache import Cache
from ascendsim.targets.catalog import DEFAULT_TARGET
from ascendsim.targets.target import resolve

_CLUSTERS_PER_JOB = 5  # its snapshots, and the run
_INTERRUPTIONS = (KeyboardInterrupt, SystemExit, AscendsimError)


@dataclass(frozen=True)
class Limits:
    """The limits say how many runs a search makes, for how long and where, and where its failures go."""

    seeds: int | None
    seconds: float | None
    jobs: int | None
    ray: str | None
    out: Path


@dataclass(frozen=True)
class Found:
    """This is what a search has found, and the lines that it has reached."""

    report: FuzzReport
    reach: Reach
    source: Source
    interruption: BaseException | None


def of_a_scenario(
    common: Common, loaded: Scenario, limits: Limits, files: ReportFiles, *, snapshots: bool, whole: bool
) -> Found:
    """Fuzz one scenario's instances. With `whole`, all of the target's lines are watched, and not only connectors'."""
    chosen = common.options()
    runner = chosen.runner or (None if "runner" in loaded.model_fields_set else "light")
    chosen = replace(chosen, runner=runner, watch=replace(chosen.watch, coverage="package" if whole else ""))
    loaded = at_full_scale(with_options(loaded, chosen)).model_copy(update={"budget": None})
    blank, root, interruption = blank_report(loaded, chosen), limits.out, None
    with common.session() as (shown, servers):
        progress = shown.progress
        campaign = Campaign(FuzzTarget(loaded, chosen, snapshots), blank, progress)
        try:
            if not blank.unsupported:
                root = find_target(loaded, replace(chosen, progress=progress)).ascend.root
                with make_executor([loaded], limits.jobs, limits.ray, servers, progress, _CLUSTERS_PER_JOB) as executor:
                    campaign.run(executor, limits.seeds, limits.seconds)
                    files.recordings.extend(campaign.recordings(executor) if common.html else ())
        except _INTERRUPTIONS as error:
            if not campaign.report().seeds:
                raise
            interruption = error
    return Found(saving.saved_report(campaign, limits.out), campaign.reach, Source(root), interruption)


def of_the_space(common: Common, folder: Path | None, limits: Limits) -> Found:
    """Search every configuration. A corpus that does not exist yet begins as the one that we ship."""
    seed, interruption = common.seed or 0, None
    with common.session(many_imports=True) as (shown, servers):
        target = resolve(common.target or DEFAULT_TARGET, common.vllm, Cache(progress=shown.progress))
        folder = folder or cache_folder() / "corpus" / f"{zlib.crc32(ascii(target.name).encode()):08x}"
        make_folder(folder)
        file = folder / corpus.FILE
        known = corpus.Corpus.load(file if file.exists() else corpus.shipped_for(target))
        explorer = Explorer(target, space_of([target], servers), known, seed)
        options = replace(shown, target=target.name, seed=None, timeout_s=CELL_TIMEOUT_S)
        end_s = time.monotonic() + (limits.seconds or math.inf)

        def goes_on(begun: int) -> bool:
            return begun < (limits.seeds or math.inf) and (not begun or time.monotonic() < end_s)

        try:
            with make_executor([largest_scenario()], limits.jobs, limits.ray, servers, shown.progress) as executor:
                explorer.explore(executor, options, goes_on, file)
        except _INTERRUPTIONS as error:
            if not explorer.reports:
                raise
            interruption = error
            explorer.save(file)
    report = reporting.saved_report(explorer, target, limits.out, seed, common.vllm)
    return Found(report, explorer.reach, explorer.source, interruption)
