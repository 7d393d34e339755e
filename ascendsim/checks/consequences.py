"""After a crash, requests hang and blocks stay held. This module marks the findings that only follow from one."""

from dataclasses import replace

from ascendsim.findings import Finding, Raised

_AFTER_EFFECTS = ("hang", "request-error", "leak", "no-reuse", "collective", "unused-socket")


def with_consequences(findings: list[Finding]) -> list[Finding]:
    """Return the findings, with `follows_from` set on those that only follow from the first crash."""
    crashes = [each for each in findings if isinstance(each.details, Raised)]
    if not crashes:
        return list(findings)
    crash = min(crashes, key=lambda each: each.time_s)
    return [replace(each, follows_from=crash.instance) if _follows(each, crash) else each for each in findings]


def _follows(finding: Finding, crash: Finding) -> bool:
    """Return whether the crash is enough to explain the finding."""
    if finding is crash or finding.time_s < crash.time_s or finding.code == "busy-loop":
        return False
    if finding.check == "crash" or (finding.check, crash.check) == ("start", "kernel-input"):
        return finding.instance == crash.instance
    return finding.check in _AFTER_EFFECTS or finding.code in ("never-ready", "no-listener")
