"""This module holds the state of a shell, and the state that all the shells of one reading share."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ascendsim.errors import ScenarioError
from ascendsim.findings import Gap
from ascendsim.preflight.reading.problem import Problem
from ascendsim.preflight.reading.shell.files import MAX_BYTES, STRAY, Script, read_script
from ascendsim.preflight.reading.shell.places import HERE, Place
from ascendsim.preflight.reading.shell.slips import Harm, Slip, Slips, stopping
from ascendsim.preflight.reading.shell.unknowns import Unknowns, is_unknown

MAX_STEPS = 60_000

Array = dict[int | str, str]  # a scalar is its element 0


class ShellError(Exception):
    """This error has a problem and its remedy. The interpreter adds the line."""


@dataclass(frozen=True)
class Command:
    """A command is a program that the script would start."""

    words: list[str]
    offsets: list[int]  # of each word in the script
    env: dict[str, str]
    script: Script
    folder: Path
    background: bool
    start: int
    end: int
    place: Place = HERE
    stdin: str | None = None

    @property
    def where(self) -> str:
        return self.script.where(self.start)


@dataclass(frozen=True)
class Ended:
    """This is what the next line must know of the last command, in case that line is the rest of it."""

    harm: Harm = "none"  # if the command has lost its rest
    slip: Slip | None = None  # that has cut it


@dataclass
class Reading:
    """A reading holds all that we learn from the scripts of one check. All of their shells share it."""

    given: Mapping[str, str]  # by --var
    unknowns: Unknowns = field(default_factory=Unknowns)
    files: dict[str, str] = field(default_factory=dict)  # that the scripts would write
    supplied: dict[str, Script] = field(default_factory=dict)  # files that a manifest holds
    named: dict[str, Script] = field(default_factory=dict)  # the user's scripts, by their base names
    scripts: dict[str, Script] = field(default_factory=dict)  # every file that was read, by the name that places use
    containers: dict[tuple[str, str], Command] = field(default_factory=dict)  # by machine and name
    notes: dict[str, None] = field(default_factory=dict)
    included: set[str] = field(default_factory=set)  # files that a script has read
    left_out: dict[str, None] = field(default_factory=dict)  # flags and variables that are secret, or needless
    stand_ins: dict[str, None] = field(default_factory=dict)  # variables
    unchecked: dict[str, None] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # what the real shell, Docker or kubelet would stumble over
    gaps: list[Gap] = field(default_factory=list)  # what the scripts lack, so that the check cannot pass
    deployment: int | None = None  # by --deployment
    headings: str = ""  # On a page, these name the section and the tab of the servers.
    steps: int = 0
    started: list[Command] = field(default_factory=list)  # These are the servers, proxies and masters so far.
    own_commands: set[str] = field(default_factory=set)  # A container's own command starts the servers of these lines.
    ended: Ended = Ended()
    guesses: int = 0  # So many conditions could not be known.
    unset_reads: int = 0  # So many variables and arguments had no value, although the caller may give them one.
    strays: dict[str, str] = field(default_factory=dict)  # This has the line of each value with a stray character.
    slips: Slips = field(init=False)

    def __post_init__(self) -> None:
        self.slips = Slips(self.problems)

    def origin_of(self, word: str) -> str | None:
        """Return the line of the assignment that has brought a stray character into the word."""
        return next((where for value, where in self.strays.items() if value.strip() and value in word), None)

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise ShellError(f"the script is still running after {MAX_STEPS:,} steps", "Make sure that its loops end.")

    def read(self, name: str, folder: Path, place: Place) -> Script | None:
        """Return a file that a script or a manifest wrote, or else a file of this machine."""
        if is_unknown(name) or "\0" in name:
            return None
        if (path := place.locate(folder, name)) in self.files:
            return Script(name, self.files[path])
        if path in self.supplied:
            return self.supplied[path]
        if found := next((each for each in (path, name) if os.path.isfile(each)), None):
            script = read_script(Path(found if os.path.isabs(name) else os.path.relpath(found)))
        elif place != HERE and os.path.basename(name) in self.named:  # It has another path on that machine.
            script = self.named[os.path.basename(name)]
        else:
            return None
        self.included.add(os.path.abspath(script.name))
        self.scripts[script.name] = script
        return script


@dataclass
class Shell:
    """This is the state of one bash process: its variables, functions, arguments and working folder."""

    reading: Reading
    name: str
    folder: Path
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, Array] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    associative: set[str] = field(default_factory=set)
    functions: dict[str, Any] = field(default_factory=dict)
    scopes: list[dict[str, tuple[Array | None, bool]]] = field(default_factory=list)  # what `local` has hidden
    status: int | None = 0  # None: it cannot be known
    where: str = ""
    place: Place = HERE
    options: set[str] = field(default_factory=set)  # of `set -o`
    readonly: set[str] = field(default_factory=set)
    set_at: dict[str, str] = field(default_factory=dict)  # This has the line that has set each variable last.
    pending: list[Slip] = field(default_factory=list)  # These harm the servers that this shell starts from now on.
    tested: bool = False  # A condition is running, in which `set -e` does not apply.
    pasted: bool = False  # The commands are a page's, and a person pastes them.
    pushed_folders: tuple[Path, ...] = ()
    lacks_variables: bool = False  # Something that we could not read may have set variables.

    @property
    def stops_at_errors(self) -> bool:
        return "errexit" in self.options and not self.tested

    def slip(self, slip: Slip, *, fails: bool = False) -> None:
        """Record a slip. `fails` says that its command ends with an error."""
        if fails and self.stops_at_errors:
            slip = stopping(slip)
        self.reading.slips.add(slip)
        if slip.harm == "to later servers" and slip not in self.pending:
            self.pending.append(slip)

    def confirm_slips(self) -> None:
        """A service starts, so the slips before it have done their harm."""
        for slip in self.pending:
            self.reading.slips.confirm(slip)
        self.pending.clear()

    def copy(self) -> "Shell":
        self.reading.spend(sum(map(len, self.variables.values())) // 200)
        variables = {name: dict(values) for name, values in self.variables.items()}
        own = ("exported", "associative", "functions", "options", "readonly", "set_at", "pending")
        sets: dict[str, Any] = {name: getattr(self, name).copy() for name in own}
        return replace(self, variables=variables, scopes=[dict(each) for each in self.scopes], **sets)

    def get(self, name: str) -> str | None:
        return self.variables.get(name, {}).get(0)

    def set(self, name: str, value: str, index: int | str = 0) -> None:
        if len(value) > MAX_BYTES:
            raise ShellError(
                f"{name} grows past {MAX_BYTES:,} characters", "Make sure that the loop that adds to it ends."
            )
        if name in self.reading.given and (is_unknown(value) or PLACEHOLDER.fullmatch(value)):
            value = self.reading.given[name]
        self.variables.setdefault(name, {})[index] = self.reading.unknowns.named(value, name)
        self.set_at[name] = self.where
        if STRAY.search(value):
            self.reading.strays.setdefault(value, self.where)
        if "allexport" in self.options:
            self.exported.add(name)

    def environment(self) -> dict[str, str]:
        return {name: value for name in sorted(self.exported) if (value := self.get(name)) is not None}

    def error(self, problem: str, remedy: str) -> ScenarioError:
        return ScenarioError(self.reading.unknowns.spelt(problem), remedy, self.where)


_ONE_FOR_EACH_NODE = r"[\dx]+(\.[\dx]+){3}((/\d+){2,}|[-~]\d+)"  # as in 10.0.0.1/2/3/4
PLACEHOLDER = re.compile(  # as tutorials write them
    rf"(?i)[\dx.]*xx[\dx./]*|x(\.[x\d]+){{3}}|your[\w-]*|\w+_here|{_ONE_FOR_EACH_NODE}"
)
