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
    """This tells the probe in a server's process which run it belongs to, and how to reach the supervisor."""

    process: ProcessSpec
    target: TargetSpec
    supervisor: str  # the path of its socket
    logs: str


@dataclass(frozen=True)
class Command:
    """A command tells the supervisor how to start one server, and how to see that it is up."""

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
    """A reply carries the answer to a question, which sets it apart from the events on the same connection."""

    value: Any


class Listening(Event):
    """The server of a command now answers on its port."""

    name: str


class Exited(Event):
    """The process of a command has ended with this exit code."""

    name: str
    code: int


class EngineStarted(Event):
    """An instance's engine has started, with a KV cache of this size."""

    instance: str
    block_size: int
    blocks: int
    dtype: str


class BindRefused(Event):
    """A process has tried to bind an address, and was refused."""

    instance: str
    process: str
    address: str
    where: str | None


class EndpointClosed(Event):
    """A socket has closed this endpoint, so another may bind its address."""

    endpoint: int


class SegmentLent(Event):
    """A client gave this much memory to its pool."""

    size_bytes: int
