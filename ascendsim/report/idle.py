"""This module defines the report of `ascendsim bubble --profile`."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple


class Kernel(NamedTuple):
    """A kernel is one op that ran on the device, as a profile has recorded it."""

    start_ns: int
    end_ns: int
    name: str


@dataclass(frozen=True)
class IdleInterval:
    """An idle interval is a time between two kernels in which the device ran nothing."""

    at_us: float  # since the first kernel
    idle_us: float
    after: str
    before: str


@dataclass(frozen=True, kw_only=True)
class IdleReport:
    """An idle report says how long the device was idle in a real profile, and before which kernels."""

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
