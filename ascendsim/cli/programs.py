"""This module has the commands `ascendsim python`, `pytest` and `census`."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from ascendsim.cli import options
from ascendsim.errors import AscendsimError
from ascendsim.files.saving import write_atomically
from ascendsim.report.output.suite import print_suite
from ascendsim.report.output.terminal import print_report
from ascendsim.report.report import Report

# Our options come first. All that follows the first other word belongs to the program.
PASSING_ON = {"allow_interspersed_args": False, "ignore_unknown_options": True}
_NOT_FOR_PROGRAMS = ("backend", "host_network", "logs", "watch")
_TARGET = "A release, a checkout or PATH@REV. By default, the checkout in the working folder, or the newest release."
Target = Annotated[str | None, typer.Option(metavar="VERSION|PATH", help=_TARGET)]


@options.with_common_options(without=_NOT_FOR_PROGRAMS)
def python(
    common: options.Common,
    words: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARGS]...", help="Or -m MODULE, or -c CODE.")],
    target: Target = None,
    events: options.Events = None,
    details: options.Details = False,
) -> Report:
    """Run a Python program in the simulation, and judge each engine that it starts.

    The program has standard input and output. The report goes to standard error.
    Exits with 0 for pass, 1 for fail or refused, 2 for unusable input, and 3 for unsupported.
    """
    from ascendsim.programs.preparing import settings_of
    from ascendsim.programs.script import run_script

    _check_words(words)
    settings, files = settings_of(common.overrides or (), scale="full"), common.files([Path(words[0])], events=events)
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape", newline="\n")
    with common.session() as (chosen, servers):
        report = run_script(words, settings, chosen.recorded(files), servers)
    try:
        print_report(report, Console(stderr=True, highlight=False), details=details)
    finally:
        files.write(report)
    return report


def _check_words(words: list[str]) -> None:
    first = words[0]
    if first in ("-m", "-c") and len(words) == 1:
        raise AscendsimError(f"{first} needs {'a module' if first == '-m' else 'some code'}", "Give it as to python.")
    if words[:2] == ["-m", "pytest"]:
        raise AscendsimError("this would not judge each test", "Use `ascendsim pytest`.", "-m pytest")
    if first.startswith("--"):
        raise AscendsimError("there is no such option", "`ascendsim python --help` lists them.", first)
    if not first.startswith("-") and not os.path.isfile(first) and not os.path.isfile(f"{first}/__main__.py"):
        raise AscendsimError("there is no such script", "Check the path.", first)


@options.with_common_options(without=(*_NOT_FOR_PROGRAMS, "junit", "html", "trace"))
def pytest(
    common: options.Common,
    words: Annotated[list[str] | None, typer.Argument(metavar="-- [PYTEST_ARGS]...", help="As for pytest.")] = None,
    target: Target = None,
    base: Annotated[
        str | None, typer.Option(metavar="VERSION|PATH", help="Only the tests that do worse than on this target count.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write pytest's JUnit XML.")] = None,
    timeout: Annotated[float | None, typer.Option(min=0.001, help="Give up a test after so many seconds.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="With -s, show the target's own logs.")] = False,
    ray: options.Ray = None,
    coverage: options.Coverage = None,
) -> Report:
    """Run a pytest suite in the simulation. Each test is passed, failed, undecided, unsupported or skipped.

    Exits with 1 if a test has failed, with 3 if one is undecided or unsupported, and with 2 for unusable input.
    """
    from dataclasses import replace

    from ascendsim.programs.preparing import settings_of
    from ascendsim.programs.suite import Suite
    from ascendsim.replay.preparing import find_target
    from ascendsim.search import records
    from ascendsim.search.branches import Source

    settings = settings_of(common.overrides or (), scale="cut")
    files = replace(common, junit=None).files([], others=[junit, coverage])
    if coverage and ray:
        raise AscendsimError("--coverage sees only this machine", "Leave --ray or --coverage out.")
    given = [*([f"--junitxml={junit.absolute()}"] if junit else []), *(words or ())]
    with (
        common.session(many_imports=bool(base)) as (chosen, servers),
        records.recording(chosen, servers.scratch) as (watching, reach),
    ):
        report = Suite(given, settings, watching if coverage else chosen, base, ray).judge(servers)
    try:
        print_suite(report, Console(highlight=False))
    finally:
        files.write(report)
        if coverage:
            source = Source(find_target(settings, common.options()).ascend.root)
            write_atomically(coverage, records.coverage_text(reach, source, coverage))
    return report


def census(
    target: Annotated[str | None, typer.Argument(metavar="[VERSION|PATH]", help=_TARGET)] = None,
    vllm: Annotated[str | None, typer.Option(metavar="VERSION|PATH", help="By default, the target's own.")] = None,
) -> None:
    """Print the native ops and calls in a target's source that have no stand-in, and no known reason for that.

    Exits with 3 if there are any, because a run that reaches one is unsupported.
    """
    from ascendsim.programs.census import take_census

    with options.Common(target=target, vllm=vllm).session() as (chosen, servers):
        found = take_census(chosen, servers)
    console = Console(highlight=False, markup=False, soft_wrap=True)
    for name, where in found.new.items():
        console.print(f"{name}  at {where}")
    covered, new = found.names - len(found.lacking), len(found.new)
    console.print(f"{found.target} has {found.names} native names: {covered} have a stand-in, and {new} are new.")
    raise typer.Exit(3 if new else 0)
