"""This module compares a matrix with an earlier report of it, and lists only what got worse."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError, model_validator

from ascendsim.errors import AscendsimError
from ascendsim.findings import Details, Finding, Verdict
from ascendsim.report.comparing.old_messages import read_old_message
from ascendsim.report.matrix import CellReport, Regression

_MAX_BYTES = 256 << 20
_REMEDY = "Name a file that `ascendsim matrix --json` wrote."


class _OldFinding(BaseModel):
    """An old finding is one that a stored report has. Reading it migrates its code to today's."""

    check: str
    instance: str | None = None
    message: str
    where: str | None = None
    refusal: bool = False
    code: str = ""
    details: dict[str, Any] = {}

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if not self.code:
            self.code, self.details = read_old_message(self.check, self.message, self.refusal)
        if (self.code, self.details.get("reason")) == ("request-failed", "token-count"):
            self.check, self.code = "response", "wrong-token-count"
        return self

    def is_same(self, new: Finding) -> bool:
        """Return whether the new finding has the same cause, in the same instance and the same file."""
        kind = Details.by_code.get(self.code)
        if kind is None:
            return False
        return kind.identity("file", self.details, self.instance, self.where) == new.identity("file")


class OldCell(BaseModel):
    """An old cell is the part of an earlier cell's report that a comparison needs."""

    name: str
    verdict: Verdict
    findings: list[_OldFinding]


class Baseline(BaseModel):
    """A baseline is an earlier report of a matrix, as `ascendsim matrix --json` wrote it."""

    version: int
    cells: list[OldCell]

    def regressions(self, cells: Sequence[CellReport], wanted: Callable[[str], bool]) -> list[Regression]:
        """Return what has got worse. An old cell that is `wanted` and no longer exists counts too."""
        old = {cell.name: cell for cell in self.cells if wanted(cell.name)}
        worse = [each for cell in cells for each in worse_in(old.pop(cell.name, None), cell)]
        return worse + [Regression(name, "the cell has vanished") for name in old]


def read_baseline(path: Path) -> Baseline:
    try:
        with path.open("rb") as stream:
            baseline = Baseline.model_validate(json.loads(stream.read(_MAX_BYTES)))
    except OSError as error:
        raise AscendsimError(f"cannot read it: {error.strerror}", _REMEDY, str(path)) from None
    except json.JSONDecodeError as error:
        raise AscendsimError(f"this is not valid JSON: {error.msg}", _REMEDY, f"{path}:{error.lineno}") from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        problem = f"this is no report of a matrix ({'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']})"
        raise AscendsimError(problem, _REMEDY, str(path)) from None
    except (ValueError, RecursionError):
        raise AscendsimError("this is not JSON text", _REMEDY, str(path)) from None
    if baseline.version != 1:
        raise AscendsimError(f"this is report format {baseline.version}", "Upgrade ascendsim.", str(path))
    return baseline


def worse_in(old: OldCell | None, new: CellReport) -> Iterator[Regression]:
    """Yield what has got worse in a cell. The new findings come first, because they say more than the verdict."""
    has_passed = old is not None and old.verdict == "pass"
    known = old.findings if old else []
    for finding in new.findings:
        # A refusal that replaces a crash is a fix. So is a cell that now gets far enough to earn a warning.
        counts = not finding.refusal if finding.severity == "error" else has_passed
        if counts and not any(each.is_same(finding) for each in known):
            what = f"a new {finding.check} {finding.severity}: {finding.message.splitlines()[0]}"
            yield Regression(new.name, what, finding.where)
    if has_passed and new.verdict != "pass":
        yield Regression(new.name, f"it passed, and is now {new.verdict}")
