"""Piecewise graphs go through the target's own graph wrapper, so their syncs and launches are the target's.

Nothing is compiled here. A piece's ops run eagerly and cost the host nothing, and the wrapper then replays an empty
graph in their place. A piece ends where the model calls one of the config's splitting ops.
"""

import contextlib
import functools
import pkgutil
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from vllm.config import CUDAGraphMode
from vllm.platforms import current_platform

from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.upstream import assign, has
from ascendsim.guest.npu import stream_state
from ascendsim.guest.npu.device import npu


class Pieces:
    """This class cuts a forward pass into the pieces that the compiler would make."""

    def __init__(self, config: Any) -> None:
        self._config, self._could_be_eager = config, False
        for name in config.compilation_config.splitting_ops or ():
            namespace, op = re.split(r"::|\.", name)[:2]
            if has(ops := getattr(torch.ops, namespace), op):
                assign(ops, op, _Splitting(getattr(ops, op), self._between))

    @functools.cached_property
    def wrapper(self) -> Callable[[], Any]:
        """Return the wrapper that stands for every piece. It captures one graph for each size of batch."""
        kind = pkgutil.resolve_name(current_platform.get_static_graph_wrapper_cls())
        wrapper: Callable[[], Any] = kind(list, self._config, runtime_mode=CUDAGraphMode.PIECEWISE)
        return wrapper

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Hold a pass to the rules of a capture, except inside the splitting ops."""
        npu.captured_stream = stream_state.current()
        try:
            yield
        finally:
            npu.captured_stream = None
        pass_on(self.wrapper)

    @contextlib.contextmanager
    def running(self, *, has_prefill: bool) -> Iterator[None]:
        """Run a pass in pieces. If a longer prompt would run without graphs, the wrapper's syncs order nothing."""
        scheduler, sizes = self._config.scheduler_config, self._config.compilation_config.cudagraph_capture_sizes
        most_tokens = scheduler.max_num_seqs * self._config.model_config.max_model_len
        self._could_be_eager = has_prefill and min(scheduler.max_num_batched_tokens, most_tokens) > max(sizes)
        npu.timeline.ops_in_piece = 0
        yield
        self._end_piece()

    @contextlib.contextmanager
    def _between(self) -> Iterator[None]:
        is_split = npu.timeline.ops_in_piece is not None
        self._end_piece()
        captured = npu.captured_stream
        npu.captured_stream = captured if npu.capturing else None  # A full graph holds the splitting ops too.
        yield
        npu.captured_stream = captured
        if is_split:
            npu.timeline.ops_in_piece = 0

    def _end_piece(self) -> None:
        ops, npu.timeline.ops_in_piece = npu.timeline.ops_in_piece, None
        if ops:
            npu.races.waits_are_accidents = self._could_be_eager
            pass_on(self.wrapper)
            npu.races.waits_are_accidents = False


class _Splitting:
    """This op ends a piece. It runs outside the graphs."""

    def __init__(self, op: Any, between: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._op, self._between = op, between

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._between():
            return pass_on(self._op, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._op, name)
