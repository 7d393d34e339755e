"""Options override a scenario. This module applies them, and writes them back as a command."""

import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from ascendsim.errors import AscendsimError
from ascendsim.events import Event
from ascendsim.interfaces import DeviceProfile
from ascendsim.protocol.messages import Watch
from ascendsim.report.output.files import ReportFiles
from ascendsim.scenario.schema import Scenario, source_of


@dataclass(frozen=True)
class Options:
    """Options from the command line, or from the caller of `run`, override the scenario."""

    target: str | None = None
    vllm: str | None = None
    backend: str = "sim"
    runner: str | None = None
    seed: int | None = None
    progress: Callable[[str], None] = lambda text: None
    log: Callable[[str], None] | None = None
    timeout_s: float | None = None  # of the wall clock
    watch: Watch = Watch()
    observers: tuple[Callable[[Event], None], ...] = ()
    device: DeviceProfile | None = None
    host_network: bool = False
    logs: Path | None = None
    followers: bool = False  # Wide groups of ranks may have followers.
    jobs: int | None = None  # The run may use so many cores. By default, it may use all.

    def recorded(self, files: ReportFiles) -> "Options":
        """Return these options with the observers that the user's files need."""
        observers = files.observers()
        watch = replace(self.watch, spans=bool(observers), events=bool(files.events))
        return replace(self, watch=watch, observers=(*self.observers, *observers))


def require_linux() -> None:
    if sys.platform != "linux":
        raise AscendsimError("ascendsim runs on Linux only", "Use a Linux container, a virtual machine or WSL 2.")


def with_options(scenario: Scenario, options: Options) -> Scenario:
    """Return the scenario with what the options and the backend override. Raise for an option that cannot be used."""
    require_linux()
    if options.backend not in ("sim", "cpu", "npu"):
        raise AscendsimError(f"there is no backend '{options.backend}'", "Use sim, cpu or npu.")
    chosen = {"runner": options.runner, "seed": options.seed}
    changes = {key: value for key, value in chosen.items() if value is not None}
    _validate(changes)
    if options.backend != "sim":  # A real backend always runs the API server, behind the stand-in for the proxy.
        changes["frontend"] = "stand-in"
    if options.backend == "npu" and "device" not in scenario.model_fields_set:
        from ascendsim_backend.npu_binding import detected_device

        changes["device"] = detected_device() or scenario.device
    if scenario.mocks.runner:  # Such a mock lives in the light runner.
        changes["runner"] = "light"
    return scenario.model_copy(update=changes)


def _validate(changes: Mapping[str, object]) -> None:
    try:
        Scenario.model_validate({"instances": {"any": {}}, **changes})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise AscendsimError(f"{error['loc'][0]} cannot be {error['input']!r}", f"{error['msg']}.") from None


def command_options(scenario: Scenario, target: str, options: Options) -> list[str]:
    """Return the words that give `ascendsim run` these options."""
    words = ["--target", target]
    if options.vllm:
        words += ["--vllm", options.vllm]
    if options.backend != "sim":
        words += ["--backend", options.backend]
        if options.host_network:
            words.append("--host-network")
    return [*words, "--runner", scenario.runner, "--seed", str(scenario.seed)]


def replay_command(scenario: Scenario, target: str, options: Options) -> str | None:
    """Return the command that repeats a run, or None if the scenario did not come from a file."""
    arguments = source_of(scenario).arguments
    if not arguments:
        return None
    return shlex.join(["ascendsim", "run", *arguments, *command_options(scenario, target, options)])
