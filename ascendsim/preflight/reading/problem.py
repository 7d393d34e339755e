"""A problem is a finding that comes from the scripts themselves, with its line and its remedy."""

from dataclasses import dataclass

from ascendsim.findings import Details, Severity


@dataclass(frozen=True)
class Problem:
    details: Details
    where: str
    remedy: str
    instance: str | None = None
    severity: Severity = "error"
