"""The seams of ascendsim: `Backend`, which the driver plays against, and the parts beneath it.

A scenario's `mocks` puts a class of your own behind any of the parts. `ascendsim.mocks` has the default ones.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ascendsim.events import Event


@dataclass(frozen=True)
class Launch:
    """One `vllm serve` command, and where it runs."""

    name: str
    host: str
    container: str
    env: Mapping[str, str]
    args: Mapping[str, Any]


@dataclass(frozen=True)
class Leg:
    """One request's visit to one instance. Negative numbers are the driver's own settling requests."""

    request: int
    prompt: Sequence[int]
    max_tokens: int
    kv_transfer_params: Any = None
    images: Sequence[str] = ()  # a seed for each. They follow the prompt
    generated: Sequence[int] = ()  # by earlier attempts. They follow the images
    attempt: int = 0
    last: bool = True  # its tokens go to the client


@dataclass(frozen=True)
class Fault:
    """One that the backend itself carries out. The fields are those of the scenario's fault of this kind."""

    kind: str
    nth: int = 0  # 0: it begins now
    seconds: float = 0.0
    instance: str = ""
    worker: int = 0
    share: float = 0.0
    chance: float = 0.0
    factor: float = 1.0


class Backend(Protocol):
    """A cluster that the driver can start, load and disturb. Only `wait` lets time pass."""

    start_patience_ns: int  # after which an instance counts as never ready

    @property
    def now_ns(self) -> int: ...

    @property
    def metaserver_url(self) -> str:
        """Where an instance can call the proxy. Each call is a `ProxyCalled` event."""

    def answer_call(self, call: int, status: int) -> None: ...

    def start(self, launches: Sequence[Launch]) -> None: ...

    def begin(self) -> None:
        """Every instance is ready. Up to here, nothing has depended on the seed."""

    def submit(self, instance: str, leg: Leg) -> None: ...

    def abort(self, instance: str, request: int) -> None: ...

    def inject(self, fault: Fault) -> None: ...

    def kill(self, instance: str) -> None: ...

    def restart(self, instance: str) -> None:
        """One that is down."""

    def wait(self, until_ns: int) -> Event | None:
        """The next event, or None once `until_ns` is reached."""

    def count_blocks(self, instance: str) -> int:
        """KV blocks in use, other than by settling requests."""

    def blocked_threads(self) -> Sequence[Event]:
        """Where engines and workers are stuck, as far as that can be told."""

    def verify(self, instance: str, leg: Leg, tokens: Sequence[int]) -> Iterable[Event]:
        """Holds a request's output against the oracle. The `TokensCompared` comes from here, or else from `finish`."""

    def finish(self) -> Iterable[Event]:
        """What can be told only once the cluster's work is done. It may end the cluster."""

    def stop(self) -> None: ...


class Step(Protocol):
    """One batch, as the light worker hands it to a runner."""

    @property
    def tokens(self) -> Mapping[str, int]:
        """How many tokens each request computes in this step."""

    @property
    def layers(self) -> Sequence[str]: ...

    def wait_for_load(self, layer: str) -> None:
        """The connector's `wait_for_layer_load`."""

    def attend(self, layer: str) -> None:
        """Write the batch's KV into the layer's cache, and attend to all that the cache holds for it."""

    def save(self, layer: str) -> None:
        """The connector's `save_kv_layer`."""

    def sample(self) -> dict[str, int]:
        """The next token of each request that has reached the end of its prompt."""


class ModelRunner(Protocol):
    """`mocks.runner`: runs in each worker, in the place of the model's forward pass and the sampler."""

    def execute(self, step: Step) -> Mapping[str, int]: ...


@dataclass(frozen=True)
class Message:
    source: str  # instance names
    destination: str
    address: str
    frames: Sequence[bytes]


class Transport(Protocol):
    """`mocks.transport`: the wire beneath the ZeroMQ sockets of connectors. It cannot reorder a connection."""

    def carry(self, message: Message) -> float | None:
        """Seconds until the message arrives, or None to lose it."""


class Segment(Protocol):
    @property
    def size_bytes(self) -> int: ...

    def copy(self) -> bool:
        """Move the bytes. False if the remote range is not registered memory."""


@dataclass(frozen=True)
class Transfer:
    source: str  # instance names, in the direction that the data moves
    destination: str
    segments: Sequence[Segment]


class KVTransfer(Protocol):
    """`mocks.transfer`: what Mooncake's transfer engine does with a batch."""

    def seconds(self, transfer: Transfer) -> float: ...

    def complete(self, transfer: Transfer) -> int:
        """Called when that time is up. Copies the segments and returns Mooncake's code: 0 or -1."""


class KVStore(Protocol):
    """`mocks.store`: holds a pool's values, like a dict. Capacity, leases and eviction are decided above it."""

    def __contains__(self, key: str, /) -> bool: ...

    def __getitem__(self, key: str, /) -> bytes: ...

    def __setitem__(self, key: str, value: bytes, /) -> None: ...

    def __delitem__(self, key: str, /) -> None: ...


@dataclass(frozen=True)
class Work:
    """What one forward pass asks of one device."""

    flops: float  # of the layers with weights
    memory_bytes: float
    attention_flops: float = 0
    kv_bytes: float = 0
    kernels: int = 0
    ranks: int = 1
    all_reduces: int = 0
    all_reduce_bytes: int = 0  # of each


@dataclass(frozen=True)
class DeviceProfile:
    """docs/timing.md explains the figures."""

    name: str
    generation: str  # "A2" or "A3"
    soc_version: int
    cube_cores: int
    hbm_bytes: int
    reserved_bytes: int
    bf16_flops: float
    hbm_bytes_per_s: float
    compute_efficiency: float
    memory_efficiency: float
    link_bytes_per_s: float
    link_peers: int
    link_efficiency: float
    kernel_us: float
    collective_us: float
    launch_us: float
    host_op_us: float
    sync_us: float
    prepare_us: float
    context_us: float
    schedule_us: float
    request_us: float
    host_scale: float
    api_ms: float
    fitted_to: tuple[str, ...] = ()

    @property
    def usable_bytes(self) -> int:
        return self.hbm_bytes - self.reserved_bytes


class Device(Protocol):
    """`mocks.device`: how long a device takes. Runs in each worker."""

    def seconds(self, work: Work, profile: DeviceProfile) -> float: ...


class Clock(Protocol):
    """`mocks.clock`: the wall clock that an instance reads. Runs in each process. Monotonic time is not affected."""

    def time(self, instance: str, elapsed_s: float) -> float: ...
