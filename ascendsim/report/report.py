"""This module defines report format 1."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ascendsim.findings import Finding, Gap, Verdict

Timing = Literal["estimated", "calibrated", "measured"]


@dataclass(frozen=True)
class SocketRow:
    """A socket row describes one bind or connect of a socket, and counts its messages."""

    instance: str
    process: str
    type: str
    mode: Literal["bind", "connect"]
    address: str
    messages: int  # sent and received


@dataclass(frozen=True)
class Capacity:
    """Capacity says how much an instance's KV cache holds.

    The bytes are those of the instance's fullest device. The tokens are those of one data-parallel rank.
    """

    weights_bytes: int
    kv_bytes: int
    kv_tokens: int
    max_model_len: int
    concurrency: float  # The KV cache holds so many requests of `max_model_len` tokens.


@dataclass(frozen=True, kw_only=True)
class Report:
    """A report is the result of one run: its verdict, its findings, its metrics and how to replay it."""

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
    capacity: dict[str, Capacity] = field(default_factory=dict)  # by instance
    pools: dict[str, list[str]] = field(default_factory=dict)  # By instance, these are the masters that it joined.
    timing: Timing = "estimated"
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # The verdict says nothing about these.
    replay: str | None = None
    logs: str | None = None  # the folder, on a real backend

    @property
    def has_crashed(self) -> bool:
        """Return whether ascendsim itself has crashed in some part of the work."""
        return any(gap.traceback for gap in self.unsupported)

    @property
    def qualifier(self) -> str:
        """Return what the headline adds to the verdict."""
        return ""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
