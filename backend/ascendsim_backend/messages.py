"""The backend, its supervisor and the probes exchange these messages. Times are `time.monotonic_ns()`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ascendsim.events import Event
from ascendsim.protocol.messages import ProcessSpec, TargetSpec

LOOPBACK = "127.0.0.1"
COUNTED = ("h2d_copies", "d2h_copies", "syncs")  # A real worker counts these, for a budget.
SPEC_VARIABLE = "ASCENDSIM_PROBE"  # names the file with a ProbeSpec


@dataclass(frozen=True)
class ProbeSpec:
    process: ProcessSpec
    target: TargetSpec
    supervisor: str  # the path of its socket
    logs: str


@dataclass(frozen=True)
class Command:
    name: str
    argv: Sequence[str]
    env: Mapping[str, str]
    folder: str
    log: str
    port: int | None = None  # it is up once this answers
    http: bool = True


@dataclass(frozen=True)
class Completion:
    """A completion is one HTTP request."""

    number: int
    path: str
    headers: Mapping[str, str]
    body: Mapping[str, Any]


@dataclass(frozen=True)
class Reply:
    value: Any


class Listening(Event):
    name: str


class Exited(Event):
    name: str
    code: int


class EngineStarted(Event):
    instance: str
    block_size: int
    blocks: int
    dtype: str


class BindRefused(Event):
    instance: str
    process: str
    address: str
    where: str | None


class EndpointClosed(Event):
    endpoint: int


class SegmentLent(Event):
    """A client gave this much memory to its pool."""

    size_bytes: int
