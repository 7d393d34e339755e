"""This module writes a report into the files that the user has asked for."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ascendsim.errors import AscendsimError
from ascendsim.events import Event
from ascendsim.files.saving import check_writable, json_text, write_each
from ascendsim.report.output.junit import junit_xml
from ascendsim.report.output.page.pages import report_page
from ascendsim.report.output.perfetto import Trace
from ascendsim.report.readers.recording import Recording
from ascendsim.report.report import Report


@dataclass(frozen=True)
class ReportFiles:
    """This class holds the files that a command was asked for, and what a run must record for them."""

    json: Path | None
    junit: Path | None
    trace: Path | None = None
    html: Path | None = None
    others: Sequence[Path | None] = ()  # that the command writes itself
    inputs: Sequence[Path] = ()
    events: Path | None = None
    traced: Trace = field(default_factory=Trace)
    recordings: list[Recording] = field(default_factory=list)

    def __post_init__(self) -> None:
        paths = [path for path in (self.json, self.junit, self.trace, self.html, self.events, *self.others) if path]
        for index, path in enumerate(paths):
            check_writable(path)
            if path.resolve() in [other.resolve() for other in paths[:index]]:
                raise AscendsimError("two options name this file", "Give each its own.", str(path))
            if path.resolve() in [each.resolve() for each in self.inputs]:
                raise AscendsimError("this would replace one of the inputs", "Name another file.", str(path))

    def observers(self) -> tuple[Callable[[Event], None], ...]:
        """Return the observers for one more run."""
        observers: list[Callable[[Event], None]] = []
        if self.trace:
            observers.append(self.traced.on)
        if self.html:
            self.recordings.append(Recording())
            observers.append(self.recordings[-1].on)
        return tuple(observers)

    def anew(self) -> "ReportFiles":
        """Forget the runs so far, and return these files."""
        self.recordings.clear()
        vars(self.traced).update(vars(Trace()))
        return self

    def write(self, report: Report, *, strict: bool = False) -> None:
        write_each(
            (self.json, lambda: json_text(report.to_dict())),
            (self.junit, lambda: junit_xml(report, strict=strict)),
            (self.trace, lambda: self.traced.text(report.timing)),
            (self.html, lambda: report_page(report, self.recordings)),
            (self.events, lambda: "".join(f"{json.dumps(each)}\n" for each in report.events)),
        )
