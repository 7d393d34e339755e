"""This module makes the tables that only the report of `ascendsim check` has."""

from collections.abc import Iterator, Sequence

from ascendsim.findings import Finding, Gap
from ascendsim.report.check import CheckReport, ScriptFinding
from ascendsim.report.output import capacity
from ascendsim.report.report import Report

Table = tuple[str, Sequence[str], Sequence[Sequence[str]]]  # It has a title, a header and rows.


def _first_problem(findings: Sequence[Finding], gaps: Sequence[Gap]) -> str:
    problems = [
        *(f"{each.check}: {each.message}" for each in findings if each.severity == "error"),
        *(gap.what for gap in gaps),
    ]
    return "".join(problems[:1]).partition("\n")[0]


def tables(report: Report, *, with_firewall: bool = True) -> Iterator[Table]:
    if not isinstance(report, CheckReport):
        return
    if report.firewall and with_firewall:
        rows = [(", ".join(each.from_hosts), each.to_host, each.ports, each.purpose) for each in report.firewall]
        yield "For the firewall (TCP)", ("From", "To", "Ports", "Purpose"), rows
    if not (other := report.against):
        return
    results = [(each.target, each.verdict, _first_problem(each.findings, each.unsupported)) for each in (report, other)]
    yield f"Against {other.target}", ("Release", "Verdict", "First problem"), results
    if other.capacity:
        yield f"Capacity on {other.target}", capacity.HEADER, capacity.rows(other.capacity)
    if other.dropped:
        dropped = [(each.kind, each.name, each.script) for each in other.dropped]
        yield f"No longer read by {other.dropped[0].release}", ("Kind", "Name", "Line"), dropped


def with_remedy(finding: Finding) -> str:
    """Return a finding's message. A finding of `check` adds its script's line and its remedy."""
    if isinstance(finding, ScriptFinding):
        is_a_guess = finding.severity == "error" and not finding.is_tried
        return f"{finding.message}\n{finding.script}: {finding.remedy}{' We have not tried this.' * is_a_guess}"
    return finding.message
