"""This module gives a test its one outcome. docs/programs.md explains the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ascendsim.findings import Gap
from ascendsim.protocol.programs import OwnResult
from ascendsim.report.report import Report
from ascendsim.report.suite import Outcome, TestResult

_BADNESS = {"passed": 0, "skipped": 1, "undecided": 1, "unsupported": 2, "failed": 3}


def result_of(test: str, own: OwnResult | None, report: Report, used: Mapping[str, Sequence[str]]) -> TestResult:
    """Judge a test by what pytest says, what the checks have found, and what the test has used.

    `own` is None if the test has not reached its end.
    """
    findings, gaps, failure = report.findings, report.unsupported, own.failure if own else None
    if own and own.outcome == "passed":  # The test has got such an error itself, so it has expected that.
        findings = [each for each in findings if each.check not in ("start", "request-error")]
    errors = [each for each in findings if each.severity == "error"]
    outcome: Outcome
    if errors:
        outcome, reason = "failed", f"{errors[0].check}: {errors[0].message.splitlines()[0]}"
    elif gaps:
        outcome, reason = "unsupported", gaps[0].statement.splitlines()[0]
    elif own is None:
        outcome, reason = "failed", "the test has ended pytest's own process"
    else:
        outcome, reason = _by_itself(own, used)
    if outcome == "unsupported" and not gaps:
        gaps = [Gap(used["lacked"][0], where=failure.where if failure else None)]
    result = TestResult(id=test, outcome=outcome, reason=reason, findings=findings, unsupported=gaps)
    if failure and own and own.outcome == "failed":
        return replace(result, error=failure.error, where=failure.where, line=failure.line)
    return result


def _by_itself(own: OwnResult, used: Mapping[str, Sequence[str]]) -> tuple[Outcome, str]:
    inspected, got, lacked = (used.get(how, ()) for how in ("inspected", "got", "lacked"))
    if own.outcome == "skipped":
        return "skipped", own.reason
    if own.outcome == "passed":
        return ("undecided", f"it passes, but it has read {inspected[0]}") if inspected else ("passed", "")
    is_the_targets = own.failure is not None and own.failure.target_line is not None
    if read := inspected or (() if is_the_targets else got):
        return "undecided", f"it fails, after it has read {read[0]}"
    if lacked:
        return "unsupported", Gap(lacked[0]).statement
    return "failed", own.failure.error.splitlines()[0] if own.failure else "it has failed"


def compared(result: TestResult, base: TestResult) -> TestResult:
    """Return the result as it counts beside that on the base. A gap of ours stays a gap."""
    result = replace(result, base_outcome=base.outcome)
    if not (how := _how_worse(result, base)):
        return replace(result, counts=result.outcome in ("passed", "skipped"))
    if result.outcome in ("unsupported", "skipped"):
        return result
    return replace(result, outcome="failed", reason=f"{result.reason}; {how}")


def _how_worse(result: TestResult, base: TestResult) -> str | None:
    if base.outcome in ("unsupported", "skipped"):  # The base says nothing, so a failure stands.
        return f"it is {base.outcome} on the base" if result.outcome == "failed" else None
    if _BADNESS[result.outcome] != _BADNESS[base.outcome]:
        is_worse = _BADNESS[result.outcome] > _BADNESS[base.outcome]
        return f"it is {base.outcome} on the base" if is_worse else None
    known = {each.identity("cause") for each in base.findings if each.severity == "error"}
    if any(each.severity == "error" and each.identity("cause") not in known for each in result.findings):
        return "the base has no such finding"
    if result.line is None:
        return None
    if base.line is None:
        return "its own assertions hold on the base"
    is_earlier = result.line < base.line or (result.line == base.line and _failure(result) != _failure(base))
    return f"on the base, it fails only at {base.where}" if is_earlier else None


def _failure(result: TestResult) -> tuple[str | None, str]:
    return result.where, (result.error or "").partition(":")[0]
