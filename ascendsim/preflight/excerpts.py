"""This module cuts out the lines of a script around a finding. A report is passed on, so secrets are left out."""

import re
from dataclasses import replace

from ascendsim.findings import Finding
from ascendsim.preflight.reading.shell.state import Reading
from ascendsim.preflight.secrecy.redactor import STAND_IN, Redactor
from ascendsim.report.check import CheckReport, ScriptFinding

_AROUND, _WIDTH = 2, 400
_LEAD = 2  # So many further lines are searched, because a secret may follow its name on a line of its own.
_LONGEST_LINE = 4000
_COMMENT = re.compile(r"(?m)(^|[ \t])#(?!!/).+")


def with_excerpts(report: CheckReport, reading: Reading, redactor: Redactor) -> CheckReport:
    def with_excerpt(finding: Finding) -> Finding:
        if not isinstance(finding, ScriptFinding):
            return finding
        return replace(finding, excerpt=excerpt(finding.script, reading, redactor))

    other = report.against
    if other:
        other = replace(other, findings=list(map(with_excerpt, other.findings)))
    return replace(report, findings=list(map(with_excerpt, report.findings)), against=other)


def excerpt(where: str, reading: Reading, redactor: Redactor) -> str:
    """Return the lines around a place. They have no comments, and no word that may be a secret."""
    found = re.fullmatch(r"(.*?):(\d+)(:\d+)?", where)
    if not found or found[1] not in reading.scripts:
        return ""
    own = int(found[2])
    first = max(1, own - _AROUND - _LEAD)
    lines = reading.scripts[found[1]].text.removesuffix("\n").split("\n")[first - 1 : own + _AROUND]
    outline = redactor.outline("\n".join(line[:_LONGEST_LINE] for line in lines))
    outline = _COMMENT.sub(r"\1# ...", STAND_IN.sub("...", outline))
    shown = [
        f"{'>' if number == own else ' '}{number:4} | {text[:_WIDTH]}"
        for number, text in enumerate(outline.split("\n"), first)
        if number >= own - _AROUND
    ]
    return "\n".join(shown)
