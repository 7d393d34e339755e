"""These are the events of the event log. Backends and the driver emit these; checks and metrics read nothing else.

A run's digest is a hash of the events' `repr`. A field with `repr=False` holds text of the target's that may
contain a memory address or a process id, and so stays out of it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Concatenate, Literal, NamedTuple, ParamSpec, dataclass_transform

SECOND = 10**9


def to_ns(seconds: float) -> int:
    return round(seconds * SECOND)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Event:
    """An event is one thing that has happened in a run. Each subclass is a frozen dataclass."""

    time_ns: int

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def for_digest(self) -> str:
        return repr(self)


Fields = ParamSpec("Fields")
EventKind = Callable[Concatenate[int, Fields], Event]  # This is a class of event. `Fields` are those after its time.


class Frame(NamedTuple):
    """A frame is a line of the target, and the name of its function."""

    where: str
    function: str


Stack = tuple[Frame, ...]  # The innermost comes first.


# Instances and their processes


IN_DECODE = "in-decode"  # With this among its `saves`, an instance saves a prompt only in its first decode step.


class InstanceLaunched(Event):
    """The driver has started an instance."""

    instance: str
    loads: tuple[str, ...]  # where its role is meant to get KV from: "handoff", "pool", "offload", "encoder"
    saves: tuple[str, ...]
    host: str = ""
    is_headless: bool = False
    machine: str = ""  # The host is a container, which has the devices of this machine.


class KeyGiven(Event):
    """The scenario sets this key in an extra config. `scope` is the connector's name, and any keys that hold it."""

    instance: str
    scope: str
    key: str


class KeyRead(Event):
    """The target looked for this key, whether or not it was set."""

    instance: str
    scope: str
    key: str


class InstanceReady(Event):
    """An instance can take requests. Its KV cache has so many blocks."""

    instance: str
    block_size: int
    blocks: int = 0


class InstanceDown(Event):
    """All the processes of the instance are gone."""

    instance: str


class InstanceStopped(Event):
    """The program that started the instance has ended it."""

    instance: str


class ProgramFailed(Event):
    """A user's own program has ended with an error."""

    exit_code: int
    where: str | None
    error: str | None = field(repr=False)


# The target was checking or building this when it raised.
Topic = Literal[
    "connector", "kv-cache-memory", "weights", "parallel-config", "model-config", "arguments", "missing-file",
    "tokenizer", "weight-loader", "kernel-input",
]  # fmt: skip


class Crashed(Event):
    """An exception ended a thread or, if `fatal`, the instance."""

    instance: str
    process: str
    thread: str
    fatal: bool
    deliberate: bool  # raised on purpose to reject the configuration
    where: str | None
    message: str = field(repr=False)
    stack: tuple[str, ...] = field(default=(), repr=False)
    errno: int | None = None
    topic: Topic | None = None


class ErrorLogged(Event):
    """The target has logged an error, and has gone on."""

    instance: str
    where: str | None
    message: str = field(repr=False)
    exception: str | None = field(default=None, repr=False)  # The target was handling this one.


class ThreadSpun(Event):
    """A thread uses the CPU in a loop, and never waits."""

    instance: str
    process: str
    thread: str
    where: str | None


class ThreadBlocked(Event):
    """A thread that drives an instance waits for something other than its next job. This is asked for after a hang."""

    instance: str
    process: str
    where: str


class GapHit(Event):
    """The target asked for something that ascendsim does not model. Nothing after this can be trusted."""

    instance: str | None
    where: str | None
    what: str = field(repr=False)
    traceback: str | None = field(default=None, repr=False)  # ascendsim itself has crashed.
    process: str = field(default="", repr=False)  # The process is known if it reported the gap itself.


class Noted(Event):
    """A note tells the reader of the report how the run was made."""

    text: str


class RealRunBegan(Event):
    """The run is real: times come from the wall clock, and the operating system schedules the threads."""

    logs: str = field(repr=False)  # the folder


class StepRan(Event):
    """An engine has scheduled a step."""

    instance: str
    requests: int
    tokens: int


class Site(NamedTuple):
    """A site is a line of the target that has issued an op."""

    kind: str  # This is one of the keys of a `budget`.
    op: str
    where: str
    function: str
    source: str


class Cost(NamedTuple):
    """In one phase of a step, a site has taken so much of the host's time."""

    site: Site
    phase: str
    host_ns: float


class Hint(NamedTuple):
    """A hint marks an op that looks wasteful."""

    kind: str  # repeated, pageable-copy or early-sync
    site: Site
    first: Site | None = None  # where the repeated work was first done


class Observation(Event):
    """Nobody reacts to an observation during the run, so a process records it without ending its turn."""


class OnRequest(Observation):
    """This observation only explains a run, and no check reads it. So it is no part of the digest."""

    def for_digest(self) -> str:
        return ""


class MadeUpUsed(Observation):
    """A user's own code has met something that real hardware, or a real network, would have given otherwise.

    With `lacked`, we had nothing to give. With `got`, the code holds a value that we made up, and with `inspected`, it
    has looked into that value.
    """

    how: Literal["lacked", "got", "inspected"]
    what: str

    def for_digest(self) -> str:
        return ""


class ClusterLaunched(Observation):
    """The target is imported, and the first process of every instance has been started."""


class MemoryDivided(Observation):
    """A worker says how much of its device the weights and the KV cache take."""

    instance: str
    weights_bytes: int
    kv_bytes: int


class MemoryUse(NamedTuple):
    """These parts add up to all that a worker holds on its device."""

    weights_bytes: int = 0
    kv_bytes: int = 0
    activation_bytes: int = 0
    graph_bytes: int = 0
    buffer_bytes: int = 0  # These are HCCL's.
    other_bytes: int = 0  # These are torch's other tensors, and the memory that its allocator has stranded.
    beside_torch_bytes: int = 0


class DeviceClaimed(Observation):
    """A worker says what it holds on its device. This replaces the worker's last claim."""

    instance: str
    process: str
    host: str
    device: int
    hbm_bytes: int
    use: MemoryUse
    largest_batch_bytes: int = 0  # The largest batch that the worker admits has so many bytes of activations.
    where: str | None = None  # This line of the target first asked for more than the device has.

    def for_digest(self) -> str:
        """Leave the claim out, because a peak depends on when Python frees cycles. Its finding is in the digest."""
        return ""


class CapacityComputed(Observation):
    """An engine says how many requests of the longest length its KV cache holds."""

    instance: str
    max_model_len: int
    concurrency: float


class ReuseDescribed(Observation):
    """An engine says how its scheduler reuses a prefix."""

    instance: str
    alignment: int  # A hit ends at a multiple of so many tokens.
    hash_block_size: int
    keeps_every_block: bool  # With windows or recurrent states, only the blocks at the end of a prompt may be kept.
    drafts: int


class FollowerStarted(Observation):
    """This worker runs the light runner, in a TP group whose other ranks run the real one."""

    instance: str
    process: str


class StepTimed(Observation):
    """A worker finished one step. A step lasts until the next one begins."""

    instance: str
    process: str
    end_ns: int
    requests: int
    tokens: int
    decoding: bool  # the step only decodes, and no request joined or left
    idle_ns: tuple[tuple[str, int], ...]  # of the device, by the host's phase
    counts: tuple[tuple[str, int], ...]
    sites: tuple[tuple[Site, int], ...] = ()
    hints: tuple[Hint, ...] = ()
    spans: tuple[tuple[str, int, int], ...] = ()  # lane:name, start, end
    prefills: int = 0  # So many of its requests compute a part of their prompt.
    costs: tuple[Cost, ...] = ()

    def for_digest(self) -> str:
        """Return the counts, if a check can read them. A page and a trace ask for steps too, but without sites."""
        return repr((self.process, self.counts)) if self.sites else ""


class Collective(NamedTuple):
    """This is one rank's call of a collective."""

    group: str  # This is equal on all the group's ranks, and on no others.
    ranks: tuple[int, ...]
    op: str
    size: str  # This is empty if the ranks need not agree on it.
    where: str | None
    caller: str | None = None  # This is the nearest line outside vLLM's own wrappers of collectives.


class CollectivesIssued(Observation):
    """A worker has put these collectives on its device, in this order."""

    instance: str
    rank: int
    calls: tuple[Collective, ...]


class NegativeLengthGiven(Observation):
    """The target has given a kernel a length below zero."""

    instance: str
    process: str
    op: str
    argument: str
    value: int
    where: str | None


class TensorOverrun(Observation):
    """A Triton kernel of the target has stored outside a tensor."""

    instance: str
    op: str
    size_bytes: int
    beyond_bytes: int
    where: str | None


class FakeKernelDiffers(Observation):
    """A Python op of the target has given other shapes or types than its fake kernel promises the compiler."""

    instance: str
    op: str
    real: str
    fake: str
    where: str | None


@dataclass(frozen=True)
class Touch:
    """A touch is one side of a race."""

    what: str
    writes: bool
    where: str | None
    is_draft: bool = False


class Memory(NamedTuple):
    """This describes the memory of a race."""

    name: str = ""
    holds: Literal["kv-cache", "kv-copy", "other"] = "other"


PINNED_KV = Memory("pinned memory that holds KV", "kv-copy")
STAGED_KV = Memory("a device tensor that holds KV", "kv-copy")
RaceKind = Literal["streams", "host-write", "host-read", "transfer", "freed", "graph-update"]


class RacesWatched(Observation):
    """This worker's launches, copies and transfers are checked for races from now on."""

    instance: str


class RaceFound(Observation):
    """Nothing orders these two touches of the same memory. The worker reports each pair of lines once."""

    instance: str
    process: str
    kind: RaceKind
    first: Touch
    second: Touch
    memory: Memory
    groups_share_pages: bool = False  # The KV cache has several groups.


class Grew(Observation):
    """At rest, a process still has something of which it has gained more and more as requests finished."""

    instance: str
    process: str
    kind: Literal["sockets", "threads", "container"]
    name: str
    count: int
    requests: int  # So many have finished in this process.
    where: str | None


class KVEventsReplayed(Observation):
    """At rest, an engine's KV events are compared with its prefix cache. A block is named by the end of its hash."""

    instance: str
    process: str
    only_announced: tuple[str, ...]
    only_cached: tuple[str, ...]
    elsewhere: tuple[str, ...]  # The events say that another medium than the device holds these.


class PoolListed(Observation):
    """At rest, a pool holds these keys."""

    pool: str
    keys: tuple[str, ...]


class ModelCalled(OnRequest):
    """The runner has called the model with these inputs."""

    instance: str
    process: str
    step: str  # ordinary, dummy or connector-only
    input_ids: tuple[int, ...]
    positions: tuple[int, ...]
    fields: tuple[tuple[str, str], ...]  # the forward context's plain ones
    where: str | None  # the line that made the forward context


class ProfileRecorded(OnRequest):
    """A real device's profiler recorded some steady decode steps."""

    instance: str
    folder: str
    requests: int


class BlocksCounted(Event):
    """The instance has this many KV blocks in use, after the last request ended."""

    instance: str
    blocks: int


# Sockets. An endpoint is one bind or connect of one socket; an engine's own plumbing has none.


class EndpointOpened(Event):
    """A socket has bound an address, or has begun to connect to one."""

    endpoint: int
    instance: str
    process: str
    type: str
    mode: Literal["bind", "connect"]
    address: str
    where: str | None


class EndpointLinked(Event):
    """An address that a socket connects to now has a listener."""

    endpoint: int


class MessageCarried(Event):
    """A message left or reached an endpoint."""

    endpoint: int
    sender: str | None = None  # the instance, if it arrived and the backend can tell
    purpose: str = ""  # the target's function that sent it


class AddressClashed(Event):
    """A process has bound an address that another socket already has."""

    instance: str
    process: str
    address: str
    owner_instance: str
    owner_process: str
    taken_over: bool  # ipc: the later bind wins silently. tcp: it fails
    where: str | None


class PortsReserved(Event):
    """A native library on the instance's host draws ports of its own from this range."""

    instance: str
    first: int
    last: int
    user: str


class ProxyCalled(Event):
    """An instance has called the proxy's metaserver, and waits for `Backend.answer_call`."""

    instance: str
    call: int
    body: Any = field(repr=False)


# KV in motion

MoveKind = Literal["transfer", "pool-lookup", "pool-read", "pool-write"]


class MoveStarted(Event):
    """An instance has begun a transfer, or a call of a pool."""

    instance: str
    kind: MoveKind
    peer: str | None
    size_bytes: int
    pulls: bool = False  # The data of this transfer comes from the peer.


class MoveEnded(Event):
    """A transfer, or a call of a pool, has returned."""

    instance: str
    kind: MoveKind
    ok: bool
    is_full: bool = False  # A write has failed only because other objects fill the pool.


class PoolJoined(Event):
    """An instance has become a client of a pool."""

    instance: str
    pool: str


class PoolEvicted(Event):
    """A pool has dropped so many keys to make room."""

    pool: str
    keys: int


# Limits of Mooncake's transport for Ascend


class RegisteredPastLimit(Event):
    """One engine has now registered more device memory than HIXL's docs allow."""

    instance: str
    registered_bytes: int
    limit_bytes: int


class PoolReachedOverHCCS(Event):
    """A client has used the pool's host memory of another process, with only HCCS between the two."""

    instance: str
    owner: str  # This instance lends the memory.
    refused: bool


class FabricMemoryRefused(Event):
    """A store has asked for fabric memory, which its device does not have."""

    instance: str
    value: str  # ASCEND_ENABLE_USE_FABRIC_MEM has this value.


# Requests. The client's request is a number; a leg is its visit to one instance.


class RequestArrived(Event):
    """The client has sent a request."""

    request: int
    input_tokens: int
    prefix: str  # requests with equal values share their first `prefix_tokens` tokens
    prefix_tokens: int
    continued_as: str = ""  # A later turn has this whole prompt as its prefix.


class LegSubmitted(Event):
    """A request has been sent to one instance."""

    request: int
    instance: str
    prefill: str | None = None  # the instance that computes this leg's KV for it
    encoder: str | None = None  # the instance that has encoded its images


class PromptExpanded(Event):
    """This is the prompt as the oracle sees it: a rendered chat, with a token for each row of an image's embedding."""

    request: int
    tokens: tuple[int, ...]
    max_model_len: int = 0


class ImageEncoded(Event):
    """The engine has no embedding for one of the request's images, and runs the encoder."""

    request: int
    instance: str


class LegScheduled(Event):
    """The engine first ran the request, and took `reused_tokens` of it as already computed."""

    request: int
    instance: str
    reused_tokens: int


class LegAnswered(Event):
    """An instance returned new tokens. `finish` is vLLM's finish reason, or "rejected" if the engine never saw it."""

    request: int
    instance: str
    tokens: tuple[int, ...]
    finish: str | None
    kv_transfer_params: Any = field(default=None, repr=False)
    error: str | None = field(default=None, repr=False)
    # With real numerics, each token comes with the log-probabilities of its likeliest rivals.
    logprobs: tuple[dict[int, float], ...] = field(default=(), repr=False)
    gaps_ns: tuple[int, ...] = ()  # before each of several answers that were held back


class ClientAnswered(Event):
    """A part of a real frontend's answer has reached the client. With the last part, `status` is set."""

    request: int
    instance: str
    tokens: tuple[int, ...]
    finish: str | None
    status: int | None  # This is 0 if there was no HTTP answer at all.
    error: str | None = field(default=None, repr=False)


Outcome = Literal["completed", "error", "rejected", "aborted", "stuck"]
ErrorReason = Literal["engine", "instance-down", "no-finish", "wrong-count"]


class RequestEnded(Event):
    """The client has its whole answer, or waits for it no longer."""

    request: int
    instance: str
    outcome: Outcome
    tokens: tuple[int, ...]
    first_token_ns: int | None
    error: str | None = field(default=None, repr=False)
    gaps_ns: tuple[int, ...] = ()  # between the answers that had tokens
    reason: ErrorReason = "engine"


class TokensCompared(Event):
    """These are a request's tokens, beside the right ones."""

    request: int
    instance: str
    tokens: tuple[int, ...]
    expected: tuple[int, ...]  # the oracle's token for each of `tokens`, given those before it
    deviations: tuple[float, ...] = ()  # with real numerics: by how much each one's log-probability is off
    tolerance: float = 0.0


Found = Literal[
    "never-written", "stale", "another-request", "another-position", "another-head", "another-tensor", "spoilt",
    "another-dtype", "unknown", "wrong-input",
]  # fmt: skip


@dataclass(frozen=True)
class Misread:
    """A worker found something else than a request's own KV in this place."""

    rank: int
    found: Found
    source: str | None  # This says whose data was there, or which input was wrong.
    first_position: int
    last_position: int
    layer: str | None = None
    tensor: int | None = None  # This counts among the layer's tensors: keys come before values.
    block: int | None = None
    head: int | None = None
    is_draft: bool = False
    last_writer: str | None = None


class LocalWrite(NamedTuple):
    """A worker remembers this write to its own KV cache."""

    time_ns: int
    writer: str
    stack: Stack


class KVMisread(Observation):
    """This is a request's first misread on one worker, in the model or in its drafter."""

    instance: str
    process: str
    request: int | None
    misread: Misread
    stack: Stack = field(default=(), repr=False)
    address: int | None = field(default=None, repr=False)
    writes: tuple[LocalWrite, ...] = field(default=(), repr=False)  # These are the last ones to that address.


WeightFlaw = Literal["never-filled", "filled-twice", "wrong-place", "not-taken", "wrong-slice", "moved"]


class WeightsChecked(Observation):
    """A worker has loaded a checkpoint of phantoms."""

    instance: str


class WeightWrong(Observation):
    """A worker does not hold the checkpoint's weights where its model uses them."""

    instance: str
    process: str
    flaw: WeightFlaw
    tensor: str
    where: str | None
    stack: tuple[str, ...] = ()


class KVRecomputed(Observation):
    """The worker computes the place of its misread again, so the scheduler has thrown that step away."""

    instance: str
    process: str
    request: int | None
    is_draft: bool


class FaultInjected(Event):
    """A fault of the scenario has begun."""

    kind: str
    instance: str
    seconds: float = 0.0  # how long the fault lasts


class RequestTouched(Event):
    """A fault may have affected this request, so an error of the request is no finding."""

    request: int


class HandoffCut(Event):
    """A fault removed the peer that would have told this instance to free a request's blocks."""

    instance: str


class FillingBegan(Event):
    """The workload has ended, and the requests that follow fill the KV caches."""

    requests: int = 0


class RestReached(Event):
    """Every request has ended and no KV is in motion."""
