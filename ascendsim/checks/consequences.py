"""One fault often gives several findings. This module groups them by cause, with the cause first."""

from collections.abc import Sequence
from dataclasses import replace

from ascendsim.checks.race import OF_THE_HOST, Race
from ascendsim.findings import Finding, Raised

_AFTER_A_CRASH = ("hang", "request-error", "leak", "no-reuse", "collective", "unused-socket")
# An error of each of these checks is enough to explain the findings of those beside it. The earlier ones go first.
_EFFECTS = {
    "address": ("start", "hang", "request-error", "no-reuse", "unused-socket"),
    "transport": ("start", "request-error", "no-reuse", "wrong-kv"),
    "collective": ("start", "hang"),
    "race": ("wrong-kv",),
    "wrong-kv": ("wrong-kv",),
    "hang": ("hang", "no-reuse", "unused-socket"),
    "request-error": ("request-error", "no-reuse", "unused-socket"),
}


def with_consequences(findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings with the numbers of their causes. Those of one cause stand together."""
    findings = _with_the_first_crash(findings)
    groups: list[list[Finding]] = []
    for finding in sorted(findings, key=_nearness_to_a_cause):
        group = next((each for each in groups if _explains(each, finding)), None)
        if group:
            group.append(finding)
        else:
            groups.append([finding])
    places = {id(each): index for index, each in enumerate(findings)}
    groups.sort(key=lambda group: min(places[id(each)] for each in group))
    return [replace(each, cause=number) for number, group in enumerate(groups, 1) for each in group]


def _with_the_first_crash(findings: Sequence[Finding]) -> list[Finding]:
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
    return finding.check in _AFTER_A_CRASH or finding.code in ("never-ready", "no-listener")


def _nearness_to_a_cause(finding: Finding) -> tuple[bool, str, int]:
    order = [*_EFFECTS, finding.check].index(finding.check)
    return bool(finding.follows_from), finding.severity, order


def _explains(group: list[Finding], finding: Finding) -> bool:
    cause = group[0]
    if finding.follows_from:
        return any(isinstance(each.details, Raised) and each.instance == finding.follows_from for each in group)
    if isinstance(finding.details, Race):
        return any(_lack_one_order(each, finding) for each in group)
    if finding.where and cause.identity("line") == finding.identity("line"):
        return True
    if cause.severity != "error" or finding.check not in _EFFECTS.get(cause.check, ()):
        return False
    if isinstance(cause.details, Race):  # Only a race on KV changes a simulated token.
        return cause.details.may_change_kv
    if finding.check == "start":
        return finding.code == "never-ready" or (finding.instance == cause.instance and cause.check != "collective")
    return finding.check != cause.check or finding.where in (None, cause.where)


def _lack_one_order(one: Finding, other: Finding) -> bool:
    """Return whether one wait would mend both races. The host's wait for a stream guards every buffer."""
    first, second = one.details, other.details
    if not (isinstance(first, Race) and isinstance(second, Race)):
        return False
    if first.kind in OF_THE_HOST and second.kind in OF_THE_HOST:
        return first.first.what == second.first.what
    if first.kind != second.kind:
        return False
    shares_a_line = {first.first.where, first.second.where} & {second.first.where, second.second.where}
    return bool(shares_a_line) or set(first.files.split(" and ")) == set(second.files.split(" and "))
