"""The check `program` holds when a user's own program ends without an error."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.findings import Details, Finding


class ProgramFailed(Details, check="program", code="program-failed", cause=("error",)):
    """The program has raised an exception, or has exited with a code other than 0."""

    exit_code: int
    error: str | None

    def describe(self) -> str:
        return self.error or f"the program exited with the code {self.exit_code}"


class ProgramCheck:
    """This check reports the program's own error, unless the end of one of its instances explains it."""

    def __init__(self) -> None:
        self._has_crashed = False
        self._found: list[Finding] = []

    def on(self, event: events.Event) -> None:
        match event:
            case events.Crashed(fatal=True):
                self._has_crashed = True
            case events.ProgramFailed() if not self._has_crashed:
                details = ProgramFailed(event.exit_code, event.error)
                self._found.append(Finding.at(event.time_ns, None, details, event.where))

    def findings(self) -> Iterable[Finding]:
        return self._found
