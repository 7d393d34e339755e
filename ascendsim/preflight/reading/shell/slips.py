"""A slip is a place where bash does not do what a script's author meant. This module keeps them, and weighs them.

Many slips matter only if a server is to start after them. Such a slip is a warning until one does. We read on after
a slip at which bash would stop, so that the rest of the deployment is still judged.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from ascendsim.errors import ScenarioError
from ascendsim.findings import Details, Severity
from ascendsim.preflight.reading.problem import Problem

Harm = Literal["none", "to later servers", "certain"]


class ShellSlip(Details):
    """`mistake` says what the script has, and `effect` what bash makes of it. Neither quotes a value."""

    mistake: str
    effect: str

    def describe(self) -> str:
        return f"{self.mistake}, so {self.effect}"


class StrayCharacter(ShellSlip, check="script", code="stray-character", cause=("mistake",)):
    """A script has a character that its author did not mean, such as a carriage return or a curly quote."""


class CommandCut(ShellSlip, check="script", code="command-cut", cause=("mistake",)):
    """Bash ends a command earlier than its author meant, so the command loses its later lines."""


class VariableLost(ShellSlip, check="script", code="variable-lost", cause=("mistake",)):
    """A variable that the author meant to set does not reach the program."""


class ScriptStops(ShellSlip, check="script", code="script-stops", cause=("mistake",)):
    """A script ends before it reaches a command that starts a service."""


class ScriptWaits(ShellSlip, check="script", code="script-waits", cause=("mistake",)):
    """A script waits for a command that does not end, so its later commands never run."""


class NeedsBash(ShellSlip, check="script", code="needs-bash", cause=("mistake",)):
    """A script uses syntax that only bash has, but `sh` runs it."""


@dataclass(frozen=True)
class Slip:
    """A slip is one place where bash does not do what the author meant, with its remedy and the harm that it does."""

    details: ShellSlip
    where: str
    remedy: str
    harm: Harm = "none"
    quiet: bool = False  # It is not worth a warning, if it does no harm.
    key: str = ""  # Slips with one key have one remedy, so only the worst is reported. By default it is the line.
    asks: bool = False  # Only the user can tell whether it happens, so its harm is no finding but a question.


@dataclass
class Slips:
    """This class collects the slips of the scripts, and reports each as a warning or as an error."""

    problems: list[Problem]  # The findings go here.
    quiet: bool = False  # The text may not be a script at all, so only errors count.
    _reported: dict[str, Problem] = field(default_factory=dict)

    def add(self, slip: Slip) -> None:
        if slip.harm == "certain":
            self.confirm(slip)
        elif not (slip.quiet or self.quiet):
            self._report(slip, "warning")

    def confirm(self, slip: Slip) -> None:
        """Report a slip that has turned out to harm a server."""
        if slip.asks:
            raise ScenarioError(slip.details.describe(), slip.remedy, slip.where)
        self._report(slip, "error")

    def _report(self, slip: Slip, severity: Severity) -> None:
        key = slip.key or f"{slip.where} {slip.details.mistake}"
        earlier = self._reported.get(key)
        if earlier and (earlier.severity == "error" or severity == "warning"):
            return
        if earlier:
            self.problems.remove(earlier)
        self._reported[key] = Problem(slip.details, slip.where, slip.remedy, severity=severity)
        self.problems.append(self._reported[key])

    @contextlib.contextmanager
    def named_first(self) -> Iterator[None]:
        """If the scripts turn out to be unusable, name the slip that may be the cause before what follows from it."""
        try:
            yield
        except ScenarioError as error:
            errors = [each for each in self._reported.values() if each.severity == "error"]
            hints = [each for each in self._reported.values() if not isinstance(each.details, NeedsBash)]
            if errors:
                first = errors[0]
                remedy = f"{first.remedy}\nThis may follow from it: {error}"
                raise ScenarioError(first.details.describe(), remedy, first.where) from None
            if hints:
                hint = f"This may be the cause: {hints[0].where}: {hints[0].details.describe()}. {hints[0].remedy}"
                raise ScenarioError(error.problem, f"{error.remedy}\n{hint}", error.where) from None
            raise


def stopping(slip: Slip) -> Slip:
    """Return the slip as it is under `set -e`, where a failed command ends the script."""
    effect = f"{slip.details.effect}. Under `set -e`, bash stops here"
    harm: Harm = "certain" if slip.harm == "certain" else "to later servers"
    return replace(slip, details=replace(slip.details, effect=effect), harm=harm)
