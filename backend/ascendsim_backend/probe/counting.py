"""This module counts the copies and syncs of a real worker's steps, for a `budget`."""

import contextlib
import functools
import linecache
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ascendsim.events import Site, StepTimed
from ascendsim.guest.instrument import locations, scheduler_output
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.upstream import after

_READS = ("_local_scalar_dense", "nonzero", "equal", "masked_select")  # The host needs a value for their result.


class StepCounter(TorchDispatchMode):
    """This dispatch mode counts the copies and syncs in each step of a real worker."""

    def __init__(self) -> None:
        super().__init__()
        self._sites: Counter[Site] = Counter()
        self._step: functools.partial[StepTimed] | None = None
        self._requests: set[str] = set()
        self._is_in_op = False
        for owner in (torch.npu, torch.npu.Stream, torch.npu.Event):
            after(owner, "synchronize", lambda _: self._count("synchronize", "syncs"))

    @contextlib.contextmanager
    def around(self, name: str, arguments: tuple[Any, ...]) -> Iterator[None]:
        if name == "execute_model":
            self._begin(arguments[0])
        with self if name in ("execute_model", "sample_tokens") else contextlib.nullcontext():
            yield

    def _begin(self, scheduled: Any) -> None:
        """Report the last step, which lasts until this one begins."""
        process, counts = this_process(), Counter[str]()
        for site, times in self._sites.items():
            counts[site.kind] += times
        if self._step:
            process.record(
                self._step(end_ns=process.now_ns(), counts=tuple(counts.items()), sites=tuple(self._sites.items()))
            )
        requests, self._sites = set(scheduled.num_scheduled_tokens), Counter()
        decoding = scheduler_output.only_decodes(scheduled) and requests == self._requests
        sizes = {"requests": len(requests), "tokens": scheduled.total_num_scheduled_tokens, "decoding": decoding}
        self._step = functools.partial(
            StepTimed, process.now_ns(), process.spec.instance, process.spec.name, idle_ns=(), **sizes
        )
        self._requests = requests or self._requests

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._is_in_op, name = True, op.overloadpacket.__name__
        try:
            result = pass_on(op, *args, **kwargs or {})
        finally:
            self._is_in_op = False
        if name in ("copy_", "_to_copy"):
            source, is_async = (args[1], args[2:3] == (True,)) if name == "copy_" else (args[0], False)
            waits = () if is_async or (kwargs or {}).get("non_blocking") else ("syncs",)
            if isinstance(source, torch.Tensor) and source.is_cpu != result.is_cpu:
                self._count(name, "h2d_copies" if source.is_cpu else "d2h_copies", *waits)
        elif name in _READS and not args[0].is_cpu:
            self._count(name, "d2h_copies", "syncs")
        return result

    def _count(self, op: str, *kinds: str) -> None:
        frame: Any = sys._getframe()
        while frame and not locations.target_location(frame.f_code.co_filename, 0):
            frame = frame.f_back
        if frame and not self._is_in_op:
            file, line = frame.f_code.co_filename, frame.f_lineno
            place = (
                str(locations.target_location(file, line)),
                frame.f_code.co_name,
                linecache.getline(file, line).strip(),
            )
            self._sites.update(Site(kind, op, *place) for kind in kinds)
