"""This module measures the bubble on a real backend, with the device's own profiler."""

import shlex
from dataclasses import replace
from pathlib import Path

from ascendsim.events import Event, ProfileRecorded
from ascendsim.findings import Gap, verdict_of
from ascendsim.protocol.messages import Watch
from ascendsim.replay.options import Options
from ascendsim.replay.running import replay
from ascendsim.report.bubble import BubbleReport
from ascendsim.scenario.schema import Scenario, source_of
from ascendsim.sim.processes.servers import ServerPool
from ascendsim.timing.idle import account
from ascendsim.timing.profiles import read_profile


def recorded_bubble(scenario: Scenario, options: Options, servers: ServerPool) -> BubbleReport:
    recordings: list[ProfileRecorded] = []

    def keep(event: Event) -> None:
        if isinstance(event, ProfileRecorded):
            recordings.append(event)

    # Checking tokens takes log-probabilities, which would add kernels to each step.
    unchecked = scenario.model_copy(update={"workload": scenario.workload.model_copy(update={"verify": 0.0})})
    report = replay(
        unchecked, replace(options, watch=Watch(profile=True), observers=(*options.observers, keep)), servers
    )
    command = report.replay and report.replay.replace("ascendsim run", "ascendsim bubble", 1)
    result = replace(BubbleReport(**vars(report)), replay=command)
    if not recordings:
        if report.verdict == "pass":
            remedy = "Give each request at least 16 output tokens."
            raise source_of(scenario).error(("workload",), "the run has too few steady decode steps", remedy)
        return result
    recording = recordings[0]
    idle = account(recording.folder, read_profile(Path(recording.folder)))
    result = replace(result, instance=recording.instance, recording=idle.to_dict())
    if idle.per_step is None:
        gaps = [Gap(f"finding the steps in {recording.folder}, which has no known sampling kernel")]
        return replace(result, unsupported=gaps, verdict=verdict_of(result.findings, gaps))
    folder = shlex.quote(recording.folder)
    notes = [
        f"`ascendsim bubble --profile {folder}` lists the largest gaps.",
        f"`ascendsim calibrate {shlex.quote(report.scenario)} --profile {folder} --save DEVICE.yaml` fits to it.",
    ]
    return replace(result, per_step=idle.per_step | {"requests": recording.requests}, notes=[*result.notes, *notes])
