"""These events say what has happened to KV blocks, and where threads wait. A finding's story is made of them."""

import array
from typing import Literal, NamedTuple

from ascendsim.events import OnRequest, Stack

Spans = array.array  # Each address is followed by a length.


class BlocksChanged(OnRequest):
    """An engine's pool has given out, shared, cached or taken back these blocks."""

    instance: str
    process: str
    change: Literal["allocated", "shared", "cached", "freed"]
    request: int | None
    blocks: tuple[int, ...]
    stack: Stack


class PromptScheduled(OnRequest):
    """A step will compute these positions of a request."""

    instance: str
    process: str
    request: int
    first: int
    last: int
    stack: Stack


class Decided(OnRequest):
    """A connector or its scheduler has decided something. In `what`, `{}` stands for the request."""

    instance: str
    process: str
    request: int | None
    what: str
    stack: Stack


class CacheTensor(NamedTuple):
    """One of the scheduler's blocks takes `block_bytes` of this tensor's addresses."""

    address: int
    size_bytes: int
    block_bytes: int


class CachesPlaced(OnRequest):
    """A worker's KV cache lies at these addresses."""

    instance: str
    process: str
    tensors: tuple[CacheTensor, ...]


class EngineOpened(OnRequest):
    """A process has a transfer engine. No other one in the run has its port."""

    instance: str
    process: str
    port: int


class MemoryRegistered(OnRequest):
    """A process has told its transfer engine where its memory is. Its connector learns the addresses there."""

    instance: str
    process: str
    stack: Stack


class MemoryMoved(OnRequest):
    """The target has asked Mooncake or MemCache to move its own spans. Those of a peer are as many, and as long."""

    instance: str
    process: str
    op: Literal["pull", "push", "load", "save"]
    own: "Spans[int]"
    stack: Stack
    queued_by: Stack = ()
    peer_port: int = 0
    peers: "Spans[int] | None" = None
    keys: tuple[tuple[str, int], ...] = ()  # Each key of the pool has so many of the spans.


class StillWaits(OnRequest):
    """After a hang, this says what a thread or a request waits for. Its time is when that wait began."""

    instance: str
    process: str
    request: int | None
    what: str
    stack: Stack
