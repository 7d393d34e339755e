"""The coordinator and the processes of a user's own program exchange these values. See docs/programs.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

PROGRAM = "the program"  # The program's own processes have this name, beside the instances that they start.
MAIN = "main"  # This is its first process.
START = "ascendsim.guest.program.start"  # Each process of a program's run begins with a function of this module.
HUB_CACHE = "home/.cache/huggingface/hub"  # This is in the scratch folder.


@dataclass(frozen=True)
class ProgramSpec:
    """This spec holds what all the processes of a program's run have in common."""

    packages: tuple[str, ...]  # These folders add to the runtime, as pytest does.
    site_packages: tuple[str, ...]  # Only the user's own code can import from these folders.
    is_suite: bool
    terminals: tuple[int, ...] = ()  # These standard streams of the command are terminals.


class Inherited(NamedTuple):
    """A child of `multiprocessing` gets these from its parent, so that it can import what the parent has pickled."""

    folder: str
    path: Sequence[str] = ()
    argv: Sequence[str] = ()
    main: str | None = None  # the file of `__main__`


class Printed(NamedTuple):
    """A process has written these bytes to its standard output or its standard error."""

    descriptor: int
    data: bytes
    is_log: bool  # This is the target's own log, which a terminal shows only with --verbose.


class Failure(NamedTuple):
    """An exception has ended a program or a test."""

    error: str
    where: str | None  # This is the innermost line of the user's code.
    line: int  # The test's own function had got so far. This is 0 in a fixture.
    target_line: str | None  # The exception came from this line of the target.


@dataclass(frozen=True)
class OwnResult:
    """This is what pytest itself makes of one test, or of one file that it cannot collect."""

    outcome: Literal["passed", "failed", "skipped"]
    failure: Failure | None = None
    reason: str = ""  # This says why it was skipped.
    reports: Sequence[dict[str, Any]] = field(default=(), repr=False)  # These are pytest's own, serialised.


class Shown(NamedTuple):
    """This tells the pytest that writes the output how to show one test."""

    test: str
    outcome: str
    reason: str
    details: str
    reports: Sequence[dict[str, Any]]
    seconds: float


class LegEnd(NamedTuple):
    """A frontend has got the last output of a request, or has aborted the request."""

    finish: str
    tokens: tuple[int, ...]
    expected: tuple[int, ...] | None  # This is None if the oracle has no answer, as for an encoder.
    times_ns: tuple[int, ...]  # Tokens arrived at these times.
    wrong_count: str | None
