"""This module defines the report of `ascendsim bubble --profile`."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple


class Kernel(NamedTuple):
    start_ns: int
    end_ns: int
    name: str


@dataclass(frozen=True)
class IdleInterval:
    at_us: float  # since the first kernel
    idle_us: float
    after: str
    before: str


@dataclass(frozen=True, kw_only=True)
class IdleReport:
    version: int = 1
    profile: str
    timing: str = "measured"
    kernels: int
    span_us: float
    busy_us: float
    idle_us: float
    per_step: dict[str, float] | None  # None if steps cannot be told
    gaps: list[IdleInterval]
    idle_before_us: dict[str, float]  # by kernel

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
