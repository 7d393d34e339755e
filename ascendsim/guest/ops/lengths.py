"""A kernel reads its sequence lengths when it runs, which for a graph is at each replay. We look at them then."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import torch

from ascendsim.events import NegativeLengthGiven
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import locations
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu

_is_length = functools.cache(re.compile(r"(seq|context)_?(q_|kv_)?(len|used)").search)
_reported: set[tuple[str, str]] = set()


def watch(op: str, arguments: Mapping[str, Any]) -> None:
    """Queue a check of each tensor argument whose name says that it holds sequence lengths."""
    for name, value in arguments.items():
        if _is_length(name) and isinstance(value, torch.Tensor) and value.numel():
            npu.queue.launch(functools.partial(_look, op, name, value, locations.here()))


def _look(op: str, name: str, lengths: torch.Tensor, where: str | None) -> None:
    """Report a negative length once. In a dummy batch, the kernels that compute lengths have not run."""
    if npu.warming_up or memory.is_made_up(lengths) or (op, name) in _reported:
        return
    least = int(memory.values(lengths).min())
    if least < 0:
        _reported.add((op, name))
        spec = this_process().spec
        loop.record(
            NegativeLengthGiven(
                loop.now_ns, instance=spec.instance, process=spec.name, op=op, argument=name, value=least, where=where
            )
        )
