"""These are the interfaces of ascendsim: `Backend`, which the driver uses, and the parts beneath it.

A scenario's `mocks` puts a class of your own behind any of the parts. `ascendsim.mocks` has the default ones.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

from ascendsim.events import Event


@dataclass(frozen=True)
class Launch:
    """A launch is one `vllm serve` command, and the place where it runs."""

    name: str
    host: str
    container: str
    env: Mapping[str, str]
    args: Mapping[str, Any]
    machine: str = ""  # Launches with one machine share its devices. If it is empty, the host is the machine.


@dataclass(frozen=True)
class Leg:
    """A leg is one request's visit to one instance.

    Requests with negative numbers are the driver's settling requests.
    """

    request: int
    prompt: Sequence[int]
    max_tokens: int
    kv_transfer_params: Any = None
    images: Sequence[str] = ()  # a seed for each. They follow the prompt
    generated: Sequence[int] = ()  # by earlier attempts. They follow the images
    attempt: int = 0
    last: bool = True  # its tokens go to the client
    sampling: Mapping[str, Any] = field(default_factory=dict)  # These are further arguments of SamplingParams.
    priority: int = 0
    adapter: str = ""  # This is the name of a LoRA adapter.
    tools: bool = False  # A real frontend gets it as a chat that offers a tool.
    ec_transfer_params: Any = None
    data_parallel_rank: int | None = None  # Without it, the instance chooses.

    @property
    def transfer_params(self) -> dict[str, Any]:
        """Return the fields of the request that the proxy has added for connectors."""
        fields = {"kv_transfer_params": self.kv_transfer_params, "ec_transfer_params": self.ec_transfer_params}
        return {name: value for name, value in fields.items() if value}


@dataclass(frozen=True)
class Fault:
    """The backend itself carries out this fault. The fields are those of the scenario's fault of the same kind."""

    kind: str
    nth: int = 0  # 0: it begins now
    seconds: float = 0.0
    instance: str = ""
    worker: int = 0
    share: float = 0.0
    chance: float = 0.0
    factor: float = 1.0
    call: str = ""
    raises: bool = False
    level: int = 0


class Backend(Protocol):
    """A backend is a cluster that the driver can start, load and disturb. Only `wait` lets time pass."""

    start_patience_ns: int  # after which an instance counts as never ready

    @property
    def now_ns(self) -> int: ...

    @property
    def metaserver_url(self) -> str:
        """Return the URL at which an instance can call the proxy. Each call is a `ProxyCalled` event."""

    def answer_call(self, call: int, status: int) -> None: ...

    def start(self, launches: Sequence[Launch]) -> None: ...

    def begin(self) -> None:
        """Begin the workload. Every instance is ready, and nothing has depended on the seed so far."""

    def submit(self, instance: str, leg: Leg) -> None: ...

    def abort(self, instance: str, request: int) -> None: ...

    def inject(self, fault: Fault) -> None: ...

    def kill(self, instance: str) -> None: ...

    def restart(self, instance: str) -> None:
        """Restart an instance that is down."""

    def wait(self, until_ns: int) -> Event | None:
        """Return the next event, or None once `until_ns` is reached."""

    def count_blocks(self, instance: str) -> int:
        """Count the KV blocks in use, leaving out the driver's settling requests."""

    def blocked_threads(self) -> Sequence[Event]:
        """Report where engines and workers are stuck, as far as the backend can tell."""

    def verify(self, instance: str, leg: Leg, tokens: Sequence[int]) -> Iterable[Event]:
        """Compare a request's output with the oracle's.

        The `TokensCompared` event comes from here, or else from `finish`.
        """

    def finish(self) -> Iterable[Event]:
        """Yield the events that are known only when the cluster's work is done. This may end the cluster."""

    def stop(self) -> None: ...


class Step(Protocol):
    """A step is one batch, as the light worker hands it to a runner."""

    @property
    def tokens(self) -> Mapping[str, int]:
        """Return how many tokens each request computes in this step."""

    @property
    def layers(self) -> Sequence[str]: ...

    def wait_for_load(self, layer: str) -> None:
        """Call the connector's `wait_for_layer_load`."""

    def attend(self, layer: str) -> None:
        """Write the batch's KV into the layer's cache, and attend to all that the cache holds for it."""

    def save(self, layer: str) -> None:
        """Call the connector's `save_kv_layer`."""

    def sample(self) -> dict[str, int]:
        """Return the next token of each request that has reached the end of its prompt."""


class ModelRunner(Protocol):
    """`mocks.runner` replaces the model's forward pass and the sampler. It runs in each worker."""

    def execute(self, step: Step) -> Mapping[str, int]: ...


class StepRunner(Protocol):
    """A step runner is a worker's model runner: the target's own, or the light one.

    `mocks.wrapper` puts a class of your own around it, on any backend. It is built with the runner that it wraps.
    """

    def execute(self, step: Any) -> None:
        """Begin a step, which is vLLM's `SchedulerOutput`. With async scheduling, the last one may not be over yet."""

    def output(self, step: Any) -> Any:
        """Wait for a step that has begun, and return vLLM's `ModelRunnerOutput`. Some ranks are never asked for it."""


@dataclass(frozen=True)
class Message:
    """This is one ZeroMQ message on its way between two instances."""

    source: str  # instance names
    destination: str
    address: str
    frames: Sequence[bytes]


class Transport(Protocol):
    """`mocks.transport` carries the ZeroMQ messages of connectors. It cannot reorder the messages of one connection."""

    def carry(self, message: Message) -> float | None:
        """Return the seconds until the message arrives, or None to lose the message."""


class Segment(Protocol):
    """A segment is one range of memory in a transfer."""

    @property
    def size_bytes(self) -> int: ...

    def copy(self) -> bool:
        """Copy the bytes. Return False if the remote range is not registered memory."""


@dataclass(frozen=True)
class Transfer:
    """A transfer is one batch of Mooncake's transfer engine."""

    source: str  # instance names, in the direction that the data moves
    destination: str
    segments: Sequence[Segment]


class KVTransfer(Protocol):
    """`mocks.transfer` decides what Mooncake's transfer engine does with a batch."""

    def seconds(self, transfer: Transfer) -> float: ...

    def complete(self, transfer: Transfer) -> int:
        """Copy the segments, and return Mooncake's code: 0 or -1. This is called when the transfer's time is up."""


class KVStore(Protocol):
    """`mocks.store` holds a pool's values, like a dict. Capacity, leases and eviction are decided above it."""

    def __contains__(self, key: str, /) -> bool: ...

    def __getitem__(self, key: str, /) -> bytes: ...

    def __setitem__(self, key: str, value: bytes, /) -> None: ...

    def __delitem__(self, key: str, /) -> None: ...


@dataclass(frozen=True)
class Work:
    """This is the work that one forward pass gives one device."""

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
    """A device profile holds the figures of the cost model. docs/timing.md explains them."""

    name: str
    generation: str  # "A2", "A3", "A5" or "_310P", as vllm-ascend names them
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
    _: KW_ONLY
    host_link_bytes_per_s: float
    python_line_us: float
    numpy_op_us: float
    graph_us: float

    @property
    def usable_bytes(self) -> int:
        return self.hbm_bytes - self.reserved_bytes


class Device(Protocol):
    """`mocks.device` decides how long a forward pass takes. It runs in each worker."""

    def seconds(self, work: Work, profile: DeviceProfile) -> float: ...


class Clock(Protocol):
    """`mocks.clock` is the wall clock that an instance reads.

    It runs in each process, and does not affect monotonic time.
    """

    def time(self, instance: str, elapsed_s: float) -> float: ...
