"""A command and the warm server exchange these messages, after both have seen that they are the same ascendsim."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ascendsim.sim.processes.fork_server import History, ServerKey

HEARTBEAT_S = 0.5  # While the server works on a request, it sends a `Busy` at least this often.
SILENCE_S = 5  # A peer that says nothing for so long is stuck.


@dataclass(frozen=True)
class Order:
    """An order says which fork server an instance needs."""

    key: ServerKey
    env: Mapping[str, str]
    architectures: tuple[str, ...]


@dataclass(frozen=True)
class Busy:
    """The server still works on the request."""

    what: str


@dataclass(frozen=True)
class Loan:
    """A loan describes a new fork server. Its socket follows this message."""

    pid: int
    history: History
    log: Path


@dataclass(frozen=True)
class Status:
    """The server keeps these targets, and ends after so long if nobody uses it."""

    pid: int
    targets: list[str]
    ends_in_s: float
