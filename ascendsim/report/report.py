"""Report format 1."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from ascendsim.events import SECOND

Verdict = Literal["pass", "fail", "refused", "unsupported"]
Timing = Literal["estimated", "calibrated", "measured"]
Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    check: str
    severity: Severity
    instance: str | None
    time_s: float
    message: str
    where: str | None = None  # the target's file and line
    stack: tuple[str, ...] = ()  # the target's frames, outermost first
    refusal: bool = False  # the target rejects the configuration on purpose

    @classmethod
    def at(
        cls,
        time_ns: int,
        check: str,
        instance: str,
        message: str,
        where: str | None = None,
        stack: tuple[str, ...] = (),
        *,
        severity: Severity = "error",
        refusal: bool = False,
    ) -> Self:
        return cls(check, severity, instance, time_ns / SECOND, message, where, stack, refusal)


@dataclass(frozen=True)
class Gap:
    """Something that the run needed and ascendsim lacks."""

    what: str
    instance: str | None = None
    where: str | None = None


@dataclass(frozen=True)
class SocketRow:
    instance: str
    process: str
    type: str
    mode: Literal["bind", "connect"]
    address: str
    messages: int  # sent and received


@dataclass(frozen=True, kw_only=True)
class Report:
    version: int = 1
    verdict: Verdict
    scenario: str
    target: str
    vllm: str | None
    backend: str
    runner: str
    seed: int
    digest: str
    findings: list[Finding] = field(default_factory=list)
    unsupported: list[Gap] = field(default_factory=list)
    sockets: list[SocketRow] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    kv_blocks: dict[str, int] = field(default_factory=dict)  # by instance
    timing: Timing = "estimated"
    notes: list[str] = field(default_factory=list)
    replay: str | None = None
    logs: str | None = None  # the folder, on a real backend

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def verdict_of(findings: list[Finding], gaps: list[Gap]) -> Verdict:
    """A run stops at its first gap, so whatever was found before it stands."""
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors:
        return "refused" if all(finding.refusal for finding in errors) else "fail"
    return "unsupported" if gaps else "pass"
