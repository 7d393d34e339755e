"""These are the faults of scenario format 1. Each can happen in the real world."""

from typing import Annotated, Literal

from pydantic import Field

from ascendsim.scenario.sections import Count, Name, Number, Positive, Seconds, Section, Share


class Abort(Section):
    """The client hangs up."""

    kind: Literal["abort"]
    request: Count = Field(description="Requests count from 0.")
    during: Literal["queued", "prefill", "handoff", "kv-load", "decode"] = "decode"
    after: Seconds = Field(default=0, description="Seconds after the request reaches that stage.")


class Failure(Section):
    """The nth transfer, pool read, pool write or TCP message goes wrong."""

    kind: Literal["transfer-error", "store-error", "store-write-error", "store-evict", "connection-reset"]
    nth: Positive = 1


class Delay(Section):
    """The nth transfer, pool read or pool write takes longer."""

    kind: Literal["transfer-delay", "store-delay", "store-write-delay"]
    nth: Positive = 1
    seconds: Seconds


class NativeError(Section):
    """The nth call of a method of Mooncake or MemCache fails. Calls count from the start of the cluster."""

    kind: Literal["native-error"]
    call: Name = Field(description="The method's name, such as register_memory or batch_is_exist.")
    instance: str = Field(default="", description="Only this instance's calls count. By default, all do.")
    nth: Positive = 1
    raises: bool = Field(default=False, description="The call raises a RuntimeError, and returns no error code.")


class PartialTransfer(Section):
    """The nth transfer fails after a share of its segments."""

    kind: Literal["transfer-partial"]
    nth: Positive = 1
    share: Share = 0.5


class ThreadSwitches(Section):
    """A thread may lose the CPU at each lock, queue and socket."""

    kind: Literal["thread-switches"]
    chance: Share = 0.1


class Timed(Section):
    """This kind of fault happens at a set time."""

    at: Seconds = Field(description="Seconds after the cluster is ready.")


class Kill(Timed):
    """The instance is killed. With `restart_after`, it starts again after that many seconds."""

    kind: Literal["kill"]
    instance: Name
    restart_after: Annotated[Seconds, Field(ge=1)] | None = None


class Preempt(Timed):
    """The instance's KV cache is full, once, as soon as two requests decode there. Its scheduler then preempts one."""

    kind: Literal["preempt"]
    instance: Name


class Reload(Timed):
    """A trainer updates the weights once the instance is idle. New requests wait for that."""

    kind: Literal["reload"]
    instance: Name


class Sleep(Timed):
    """The instance sleeps once it is idle, and wakes again. After level 2, it reloads its weights."""

    kind: Literal["sleep"]
    instance: Name
    level: Annotated[int, Field(ge=1, le=2), Number] = 1


class FullPool(Timed):
    """No pool has room for a write."""

    kind: Literal["store-full"]
    seconds: Seconds


class Partition(Timed):
    """The instance's host is cut off from the others. What is sent meanwhile arrives afterwards."""

    kind: Literal["partition"]
    instance: Name
    seconds: Seconds


class SlowWorker(Timed):
    """One worker's forward passes take longer."""

    kind: Literal["slow-worker"]
    instance: Name
    worker: Count = 0
    seconds: Seconds
    factor: Annotated[float, Field(ge=1, le=1000), Number] = 10


AnyFault = (
    Abort
    | Failure
    | Delay
    | NativeError
    | PartialTransfer
    | ThreadSwitches
    | Kill
    | Preempt
    | Reload
    | Sleep
    | FullPool
    | Partition
    | SlowWorker
)
Fault = Annotated[AnyFault, Field(discriminator="kind")]
