"""The process that this code runs in. The simulator's kernel fills these in, or else a real backend's probe does."""

import re
from collections.abc import Callable
from typing import NoReturn

from ascendsim.protocol import ProcessSpec

spec: ProcessSpec
emit: Callable[..., None]  # an event's class, and its fields after the time
record: Callable[..., None]  # the same, for an event to which nobody reacts
halt: Callable[[], NoReturn]  # stops this thread for good
thread: Callable[[], str | None] = lambda: None  # noqa: E731 - its name. None while there is no instance to speak for
on_main_thread: Callable[[], bool] = lambda: False  # noqa: E731


def child_name(parent: str, given: str) -> str:
    """EngineCore_DP0 is "engine0", and VllmWorker-1 is "worker1"."""
    name = re.sub(r"core|vllm|_dp|[-_ ]", "", given.lower())
    of_a_further_rank = parent[-1].isdecimal() and parent != "engine0"
    return f"{parent}.{name}" if of_a_further_rank else name
