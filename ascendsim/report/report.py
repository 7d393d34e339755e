"""This module defines report format 1."""

import functools
import json
import zlib
from collections.abc import Sequence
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


class PublicEvent(dict[str, Any]):
    """An event has `kind`, `time_s`, `instance` and the fields of its kind. Each is a key, and an attribute too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class EventLog(Sequence[PublicEvent]):
    """The log has a run's public events in the order of time. It stays packed until somebody reads it."""

    def __init__(self, packed: bytes = zlib.compress(b"")) -> None:
        self._packed = packed

    @functools.cached_property
    def _events(self) -> list[PublicEvent]:
        lines = zlib.decompress(self._packed).splitlines()
        return sorted(map(PublicEvent, map(json.loads, lines)), key=lambda each: each.time_s)

    def __getitem__(self, index: Any) -> Any:
        return self._events[index]

    def __len__(self) -> int:
        return len(self._events)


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
    events: Sequence[PublicEvent] = field(default=(), repr=False, compare=False)  # The JSON report leaves them out.

    @property
    def has_crashed(self) -> bool:
        """Return whether ascendsim itself has crashed in some part of the work."""
        return any(gap.traceback for gap in self.unsupported)

    @property
    def qualifier(self) -> str:
        """Return what the headline adds to the verdict."""
        return ""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self, dict_factory=lambda fields: {name: value for name, value in fields if name != "events"})
