"""This module declares, once, the options that commands share."""

import dataclasses
import functools
import inspect
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ascendsim.cli.console import CRASHED, complain, showing_progress
from ascendsim.errors import AscendsimError
from ascendsim.report.output.files import ReportFiles
from ascendsim.targets.catalog import DEFAULT_TARGET

if TYPE_CHECKING:
    from ascendsim.replay.options import Options
    from ascendsim.report.report import Report
    from ascendsim.scenario.schema import Scenario
    from ascendsim.sim.processes.servers import Lender, ServerPool

_EXIT_CODES = {"pass": 0, "fail": 1, "refused": 1, "unsupported": 3}
Command = Callable[..., "Report | None"]


class RunnerName(StrEnum):
    """These are the values of `--runner`."""

    real = "real"
    light = "light"


_TARGET = (
    f"A release, a checkout, PATH@REV for a commit, or 'installed'. By default the scenario's, or {DEFAULT_TARGET}."
)
_VLLM = "The vLLM to use with a checkout that does not name one."
_BACKEND = "Simulate, or start real servers on the CPU or on NPUs."
_HOST_NETWORK = "Give real servers no network namespace. Mooncake then listens on every address."
_LOGS = "Keep the logs of real servers in this folder, not in the cache."
_WATCH = "Run again whenever the checkout or another input changes, and say what changed in the verdict."
_SET = "Change a dotted key of the scenario."

Vllm = Annotated[str | None, typer.Option(metavar="VERSION|PATH", help=_VLLM)]
Json = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report to this file, as JSON.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="How many cores to use. By default, all. It changes no result.")]
Events = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the run's events, as JSON lines.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write text for an issue or a pull request.")]
Details = Annotated[bool, typer.Option("--details", help="Show every table, note and line of source.")]
Coverage = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write the target's lines that ran, as LCOV or, for .xml, Cobertura."),
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread the runs over this Ray cluster.")]


@dataclasses.dataclass(frozen=True)
class Common:
    """Each field is an option of every command that runs a scenario, unless the command leaves it out."""

    target: Annotated[str | None, typer.Option(metavar="VERSION|PATH", help=_TARGET)] = None
    vllm: Vllm = None
    backend: Annotated[str, typer.Option(metavar="sim|cpu|npu", help=_BACKEND)] = "sim"
    runner: Annotated[RunnerName | None, typer.Option(help="The target's own model runner, or the fast mock.")] = None
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same run.")] = None
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=_SET)] = None
    host_network: Annotated[bool, typer.Option("--host-network", help=_HOST_NETWORK)] = False
    logs: Annotated[Path | None, typer.Option(metavar="FOLDER", help=_LOGS)] = None
    timeout: Annotated[float | None, typer.Option(min=0.001, help="Give up after so many wall-clock seconds.")] = None
    jobs: Jobs = None
    json: Json = None
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as JUnit XML.")] = None
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as a web page.")] = None
    trace: Annotated[Path | None, typer.Option("--trace", metavar="FILE", help="Write a trace for Perfetto.")] = None
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the target's own logs.")] = False
    watch: Annotated[bool, typer.Option("--watch", help=_WATCH)] = False
    pdb: Annotated[bool, typer.Option("--pdb", help="Open a debugger where the first error is raised.")] = False
    lender: "Lender | None" = None  # This is no option. `--watch` gives it.

    def load(self, scenario: str) -> "Scenario":
        from ascendsim.scenario.loading import load

        return load(scenario, overrides=self.overrides or ())

    def files(
        self, inputs: Sequence[Path], others: Sequence[Path | None] = (), events: Path | None = None
    ) -> ReportFiles:
        return ReportFiles(self.json, self.junit, self.trace, self.html, others, inputs, events)

    def options(self) -> "Options":
        from ascendsim.protocol.messages import Watch
        from ascendsim.replay.options import Options

        return Options(
            watch=Watch(post_mortem=self.pdb),
            target=self.target,
            vllm=self.vllm,
            backend=self.backend,
            runner=self.runner and self.runner.value,
            seed=self.seed,
            log=complain if self.verbose else None,
            timeout_s=self.timeout,
            host_network=self.host_network,
            logs=self.logs,
            jobs=self.jobs,
        )

    @contextmanager
    def session(self, *, many_imports: bool = False) -> Iterator[tuple["Options", "ServerPool"]]:
        """Show progress, and keep fork servers, until the block ends."""
        from ascendsim.sim.processes.servers import ServerPool
        from ascendsim.sim.processes.terminal import terminal
        from ascendsim.sim.processes.warm.client import borrow
        from ascendsim.sim.processes.warm.own import own_levels

        if self.pdb and self.backend != "sim":
            raise AscendsimError("--pdb works only in the simulator", "Leave --backend out.")
        if self.pdb:
            terminal.require("--pdb")
        sys.breakpointhook = terminal.stop_in_mock
        lending = own_levels() if many_imports and not self.lender else nullcontext(self.lender or borrow)
        with showing_progress() as progress, lending as lender, ServerPool(progress, lender, self.jobs) as servers:
            yield dataclasses.replace(self.options(), progress=progress), servers
            cold = servers.cold_targets
        if cold and sys.stderr.isatty() and not self.watch:
            words = ["ascendsim", "warm", cold[0].name, *(["--vllm", self.vllm] if self.vllm else [])]
            complain(f"Tip: after `{shlex.join(words)}`, commands on this target need no import, and start sooner.")


def exit_code(report: "Report") -> int:
    return CRASHED if report.has_crashed else _EXIT_CODES[report.verdict]


def with_common_options(*, without: Sequence[str] = ()) -> Callable[[Command], Callable[..., None]]:
    """Replace a command's first parameter, a `Common`, with one option for each of its fields.

    A command can declare one of these options again, to give it another default or another help text. If the
    command returns a report, its verdict gives the exit code.
    """
    shared = {name: each for name, each in inspect.signature(Common).parameters.items() if name != "lender"}

    def decorate(command: Command) -> Callable[..., None]:
        own = dict(list(inspect.signature(command).parameters.items())[1:])
        added = {name: each for name, each in shared.items() if name not in own and name not in without}

        @functools.wraps(command)
        def call(**values: Any) -> None:
            common = Common(**{name: value for name, value in values.items() if name in shared})
            arguments = {name: values[name] for name in own}
            if common.watch:
                from ascendsim.cli.watch import watch

                watch(lambda lender: command(dataclasses.replace(common, lender=lender), **arguments))
            if report := command(common, **arguments):
                raise typer.Exit(exit_code(report))

        call.__signature__ = inspect.Signature([*own.values(), *added.values()])  # type: ignore[attr-defined]
        call.__annotations__ = {name: each.annotation for name, each in (own | added).items()}
        return call

    return decorate
