"""The coordinator and the simulated processes exchange these messages, as pickles on a private Unix socket.

The coordinator asks and the process answers, so only one message is ever in flight. The two sides have different
packages installed, so messages hold only built-in values and classes of ours.
"""

import functools
import pickle
import socket
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ascendsim.events import SECOND, Event
from ascendsim.interfaces import DeviceProfile
from ascendsim.protocol.oracle import ModelShape, Sample
from ascendsim.protocol.programs import ProgramSpec
from ascendsim.protocol.vector_clocks import Agent, VectorClock

DEVICES_PER_HOST = 16  # No host has more.
IMAGE_PIXELS = 256  # A request's images are squares with this side.
FRONTEND = "ascendsim.guest.engine.frontend"  # The first process of an instance runs a function of this module.

CHECKPOINT_HEADERS = "checkpoint-headers.json"  # In a model's folder, this lists the tensors of its real checkpoint.
MOST_TENSORS = 2500  # A larger checkpoint is not loaded. Each tensor costs every worker about half a millisecond.
MODEL_FOLDER = "model"  # This is in the run's folder. Its name goes into hashes, so it is the same in every run.
OWN_CRASH = "The fork server has failed.\n"  # In its log, a traceback follows this line.
PHANTOM_BASE = 1 << 56  # Device memory starts here. It is no valid x86 or Arm address, so a stray access faults.
Span = tuple[int, int]  # address, length
Packed = bytes | int  # one byte for each granule, or only their number if all are zero


# A fork server keeps its scratch folder open under this descriptor, and the target knows the folder only by this path.
# So a fork can move to another folder, although the import has stored HOME and TMPDIR in module globals.
SCRATCH_FD = 200
SCRATCH = f"/proc/self/fd/{SCRATCH_FD}"


META_NAMESPACE = "ascendsim_meta"  # The target's compiled meta kernels register in this namespace of torch's.


@dataclass(frozen=True)
class Image:
    """This class says what the target's own container image holds."""

    cann: str
    packages: tuple[str, ...]  # These are importable there, and the target chooses its paths by them.
    mooncake: tuple[int, ...] | None  # This is its version, if it has Mooncake. A fourth number is the post release.
    has_triton: bool
    torch_npu: str  # This folder has the schemas and the meta kernels of its wheel.
    torch_npu_version: str
    torch_npu_is_pinned: bool  # The target asks for this very build.


@dataclass(frozen=True)
class TargetSpec:
    """This spec says where the target is, and what it was built for."""

    packages: Mapping[str, str]  # top-level name -> folder
    vllm_version: str
    generation: str
    image: Image | None = None  # Only the simulator presents it.
    lost_names: tuple[tuple[str, str], ...] = ()  # Its neighbouring releases define each of these names in that module.


class Imported(NamedTuple):
    """A fork server gives this answer after it has imported something."""

    variables: set[str]  # the environment variables that the import read
    paths: set[str]  # the files that it read, and the folders that it listed
    log: list[str]
    failed: bool


Coverage = Literal["", "connectors", "package"]


@dataclass(frozen=True)
class Watch:
    """A watch says which observations the workers record."""

    sites: bool = False
    only_syncs: bool = False  # Of the sites, only those of syncs are wanted. Lines of Python are not counted.
    spans: bool = False
    inputs: bool = False
    coverage: Coverage = ""
    reached: str = ""  # The coverage of this run alone goes into this folder.
    post_mortem: bool = False
    profile: bool = False  # a real device's own profiler
    meta_kernels: bool = False  # Our rules for the target's ops are compared with its compiled meta kernels.
    dummy_steps: bool = False  # an idle engine runs one before each request, as an idle data-parallel rank does
    races: bool = True
    events: bool = False  # The report keeps the public events.
    without_sync: str | None = None  # The sync at this line still waits, but it counts as no order.

    @property
    def all_sites(self) -> bool:
        return self.sites and not self.only_syncs


@dataclass(frozen=True)
class Quantisation:
    """These schemes of ModelSlim's stand in for a model's quant_model_description.json."""

    linear: str
    experts: str
    has_8_bit_kv: bool


@dataclass(frozen=True)
class Cut:
    """A large cluster runs with fewer data-parallel ranks, and with only one of each run of equal layers."""

    full_args: Mapping[str, Mapping[str, Any]]  # These are the arguments as written, of the instances that changed.
    shares: Mapping[str, float]  # So large a part of each instance's data-parallel group runs.
    skips_idle_rounds: bool = False  # No fault can part the data-parallel ranks, so they may agree to skip a batch.


@dataclass(frozen=True)
class RunSpec:
    """This spec holds what all the processes of one run have in common."""

    seed: int
    runner: str
    model_folder: str
    shape: ModelShape
    device: DeviceProfile
    mocks: Mapping[str, str]  # interface -> module:Class
    user_packages: Mapping[str, str]  # top-level name -> the folder that holds it
    folder: str
    verbose: bool
    connector_packages: tuple[str, ...] = ()  # those of `user_packages` that are under test, as the target is
    watch: Watch = Watch()
    sample: Sample = Sample()
    quantisation: Quantisation | None = None  # This is None if the model describes its own, or has none.
    cut: Cut | None = None
    backend: str = "sim"
    most_requests: int | None = None  # No batch of this run can hold more.
    mooncake: tuple[int, ...] | None = (0, 3, 13)  # The stand-in presents this version, or else there is no Mooncake.
    failing_calls: frozenset[str] = frozenset()  # A fault is planned for these native calls.
    followed: Mapping[str, int] = field(default_factory=dict)  # These have followers, among so many ranks a stage.
    host_devices: int = DEVICES_PER_HOST  # A process sees so many, unless ASCEND_RT_VISIBLE_DEVICES lists others.
    shares_devices: bool = False  # Some instances use the same device.
    serving: str | None = None  # With `frontend: real`, this folder has the further packages of the API server.
    has_own_clients: bool = False  # The driver sends no requests. So the frontends report the ones that they get.
    program: ProgramSpec | None = None  # A user's own program starts the instances.

    @property
    def counts_python(self) -> bool:
        """Return whether lines are counted. That is slow, so a plain run pays for a typical number of them instead."""
        return self.watch.all_sites and self.runner == "real"

    @property
    def finds_races(self) -> bool:
        """Return whether races are looked for. Only the real runner has the target's launches and syncs."""
        return self.watch.races and self.runner == "real" and self.backend == "sim"

    @functools.cached_property
    def granule_bytes(self) -> int:
        """Return how many bytes of KV memory one simulated byte stands for. A 16-bit head must span at least four."""
        head_bytes = 2 * self.shape.head_size
        return next((size for size in (32, 16, 8, 4, 2) if head_bytes % size == 0 and head_bytes >= 4 * size), 1)


@dataclass(frozen=True)
class Transport:
    """These settings of one transfer engine come from its arguments and its environment."""

    timeout_ns: int = 30 * SECOND  # The call returns after this time, and cancels nothing.
    is_ascend: bool = False
    attempt_ns: int = 10 * SECOND  # Ascend's transport gives one attempt so long.
    checks_registration: bool = False  # Ascend's needs local memory to be registered too, except with fabric memory.
    most_regions: int | None = None
    most_device_bytes: int | None = None
    hccs: Literal["none", "host", "cluster"] = "none"  # HCCS links reach so far.
    hccs_reaches_host: bool = False  # They reach host memory only with fabric memory or through a buffer pool.


@dataclass(frozen=True)
class ProcessSpec:
    """This spec tells a process who it is. `number` is unique in the run."""

    run: RunSpec
    instance: str
    name: str
    number: int
    host: str
    env: Mapping[str, str]


class Launched(NamedTuple):
    """This is one piece of work that touches memory, and its place in the order of all work."""

    kind: Literal["kernel", "copy", "download", "replay", "transfer", "pool"]
    agent: Agent
    number: int  # among the agent's
    after: VectorClock  # This work is certainly finished before it begins.
    what: str
    where: str | None
    began_ns: int | None = None  # Only a transfer says when it began.
    is_draft: bool = False

    def is_before(self, clock: VectorClock) -> bool:
        return self.number <= clock.get(self.agent, 0)


class HttpRequest(NamedTuple):
    """This is an HTTP request between simulated processes."""

    host: str
    port: int
    method: str
    target: bytes
    headers: tuple[tuple[bytes, bytes], ...]
    content: bytes


class Turn(NamedTuple):
    """A turn is a process's answer to the command "run"."""

    reached_ns: int
    next_ns: int | None
    requests: list[tuple[int | None, str, tuple[Any, ...]]]  # ticket if it wants an answer, operation, arguments
    log: list[tuple[int, str]]  # time, line
    observations: list[Event]


class MockFailed(Event):
    """A user's mock raised. That is bad input, so it ends the run and never reaches the log."""

    interface: str
    what: str


class Errno(NamedTuple):
    """This is the answer to a request that failed."""

    code: int


class Debugging(NamedTuple):
    """A process sends this in place of an answer, while its debugger has stopped it. It then waits for a reply."""

    kind: Literal["breakpoint", "stop", "error", "prompt", "resume", "quit"]
    text: str


class AwaitsEarlierTurns:
    """A process sends this in place of an answer. The reply comes once all earlier turns have ended."""


class Channel:
    """A channel carries pickles over a socket, each after its length."""

    def __init__(self, connection: socket.socket, timeout_s: int = 0) -> None:
        self.socket = connection
        # Python's own time-outs would cost a further system call for each message.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", timeout_s, 0))

    def send(self, message: Any) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.socket.sendall(len(data).to_bytes(8, "little") + data)

    def receive(self, on_timeout: Callable[[], None] = lambda: None) -> Any:
        data, size = bytearray(), None
        while size is None or len(data) < size:
            try:
                chunk = self.socket.recv(1 << 16)
            except BlockingIOError:
                on_timeout()
                continue
            if not chunk:
                raise EOFError
            data += chunk
            if size is None and len(data) >= 8:
                size = 8 + int.from_bytes(data[:8], "little")
        return pickle.loads(memoryview(data)[8:])


class Program(NamedTuple):
    """A program is what `targets/preconditions.py` has read of an op's C++ source. That module gives the forms."""

    entry: str
    functions: Mapping[str, tuple[list[str], list[Any]]]  # Each has its parameters' names and its statements.
    constants: Mapping[str, Any]


class ImportFailure(NamedTuple):
    """This says why a module of the target could not be imported."""

    what: str
    where: str | None
    is_gap: bool
