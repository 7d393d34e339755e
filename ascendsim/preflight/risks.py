"""An operator asks whether a deployment will serve. So a check calls a race on a step's bookkeeping a risk.

The device mostly finishes such work in time, and releases with these races serve every day.
The same holds for a drafter's last kernel, if a transfer reuses its blocks. Any other race on KV stays an error.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ascendsim.checks.race import OF_THE_HOST, Race
from ascendsim.findings import Finding

_OF_TWO_STREAMS = ("streams", "freed")


def cause_of(finding: Finding) -> tuple[str, str] | None:
    """Return the wait that a race on bookkeeping lacks, or None for any other finding.

    One missing wait leaves every buffer of a step unguarded, so the buffer and its lines are no part of the cause.
    """
    race = finding.details
    if not isinstance(race, Race):
        return None
    if race.kind == "transfer" and race.first.is_draft:
        return None if race.wastes_only_drafts else ("drafter", race.files)
    if race.holds_kv:
        return None
    if race.kind in OF_THE_HOST:
        return "host", race.first.what
    return ("streams", "") if race.kind in _OF_TWO_STREAMS else None


def as_risks(findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings, with one warning in place of all the races on bookkeeping that have one cause."""
    by_cause: dict[tuple[str, str] | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_cause[cause_of(finding)].append(finding)
    kept = by_cause.pop(None, [])
    for first, *others in by_cause.values():
        count = len({each.where for each in others} - {first.where})
        further = f"\nThe same wait is missing at {count} more lines, which `ascendsim run` lists" if count else ""
        kept.append(replace(first, severity="warning", message=first.message + further))
    return kept
