"""A Triton kernel on real tensors is interpreted from its own source. A kernel that writes only phantoms is skipped.

A kernel that is skipped wrongly looks like a bug in the engine, so a kernel of the runner that fits neither case is a
gap. Inside a model, nothing that a kernel computes decides a token.
"""

import contextlib
import functools
import inspect
import math
import types
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import torch

from ascendsim.guest.instrument.placeholders import inert
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import Bundle, unsupported
from ascendsim.guest.npu import memory, rotary
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.races import accesses, regions, transfers
from ascendsim.guest.npu.unwatched import unwatched
from ascendsim.guest.triton import language, programs, raw_memory
from ascendsim.guest.triton.kv_cells import OutOfBoundsError, moving_kv
from ascendsim.guest.triton.stores import has_one_dimension, only_copies, stored_through
from ascendsim.guest.triton.values import Pointer, Sink, UnknownValueError, block
from ascendsim.protocol.messages import PHANTOM_BASE, Launched

_USUAL_CORES = 20  # An import has no device yet. The number only splits a kernel's work.


class JITFunction:
    """`triton.jit` makes this of a kernel's source."""

    pre_run_hooks = ()
    src = Bundle(signature={"": "constexpr"})

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = self.__wrapped__ = fn
        self.__name__, self.__module__ = fn.__name__, fn.__module__
        self.parameters = inspect.signature(fn).parameters
        self.arg_names = list(self.parameters)
        self.heuristics: dict[str, Callable[[dict[str, Any]], Any]] = {}
        self.tuned: dict[str, Any] = {}
        self._needs_programs_alone = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not programs.are_together():
            return self.fn(*args, **kwargs)
        if not has_one_dimension(self.fn):
            raise programs.NotTogetherError
        return self._for_rows(*args, **kwargs)

    @functools.cached_property
    def _for_rows(self) -> Callable[..., Any]:
        """Return the function with a `range` that takes a column of bounds."""
        fn: Any = self.fn
        made = types.FunctionType(
            fn.__code__, fn.__globals__ | {"range": programs.loop}, None, fn.__defaults__, fn.__closure__
        )
        made.__kwdefaults__ = fn.__kwdefaults__
        return made

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return lambda *args, **kwargs: self._launch(grid, args, kwargs)

    def run(self, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any) -> None:
        """Launch the kernel. vLLM tells a Triton kernel from a plain function by this method."""
        if not warmup:
            self._launch(grid, args, kwargs)

    def warmup(self, *args: Any, **kwargs: Any) -> Self:
        """Return the kernel, because there is nothing to compile. Some callers launch what they get."""
        return self

    @functools.cached_property
    def _stores_lengths(self) -> bool:
        """Return whether the kernel must also run in warm-up. The host reads these lengths, and decides by them."""
        names = [name for name in self.arg_names if "num_computed_tokens" in name or "seq_lens" in name]
        return bool(names and stored_through(self.fn).intersection(names))

    @unwatched
    def _launch(self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        this_process().note_progress()
        # An idle rank's buffers still hold an earlier batch, so what its runner derives from them must be fresh.
        is_read = npu.scope == "runner" and (npu.idling or self._stores_lengths)
        if npu.warming_up and not npu.queue.recording and not is_read:
            return
        npu.timeline.count("device_ops", self.__name__)
        # The other keywords are options of the launch.
        named = {name: value for name, value in kwargs.items() if name in self.parameters}
        arguments = self.tuned | dict(zip(self.arg_names, args, strict=False)) | named
        tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
        if of_kv := [name for name, tensor in tensors.items() if memory.holds_kv(tensor)]:
            if not (only_copies(self.fn) and set(of_kv) >= stored_through(self.fn) & tensors.keys()):
                unsupported(f"the Triton kernel {self.__name__} on KV")
            arguments |= {name: _to_cells(tensors.pop(name)) for name in of_kv}
            if any(map(memory.is_phantom, tensors.values())):
                unsupported(f"the Triton kernel {self.__name__} on KV and on weights or activations")
        rotary.follow(list(tensors.values()))
        memory.note_cache_use(tensors.values(), may_write=True)
        if npu.scope == "runner" and "logprob" not in self.__module__:
            for name in self._beside_bookkeeping(tensors):
                arguments[name] = Sink()
                del tensors[name]
        # A drafter's bookkeeping runs on the tokens that it has made up. A model's arithmetic on such values does not.
        if any(map(memory.is_made_up if npu.scope == "model" else memory.is_phantom, tensors.values())):
            for name in stored_through(self.fn) & tensors.keys():
                memory.mark_made_up(tensors[name])
            # Which parts it writes is not known, so only its inputs count. The ledger knows that for a cache.
            outputs = stored_through(self.fn)
            known = [each for name, each in tensors.items() if name not in outputs or memory.is_cache(each)]
            accesses.launch(self.__name__, known)
            memory.note_cache_op(tensors.values())
            return
        for name, heuristic in self.heuristics.items():
            arguments[name] = heuristic(arguments)
        sizes = [int(size) for size in (grid(arguments) if callable(grid) else grid)]
        writer = f"the kernel {self.__name__}" if npu.scope == "runner" else None
        launched = accesses.launch(self.__name__)

        def run() -> None:
            self._interpret([*sizes, 1, 1][:3], arguments, writer)
            if raw_memory.overruns:
                self._report_overrun(tensors.values())
            if npu.races.is_on:
                _declare(launched, tensors.values())
            raw_memory.touched.clear()

        npu.queue.launch(run)

    def _report_overrun(self, tensors: Iterable[torch.Tensor]) -> None:
        """Report the first store that has left its tensor. With made-up operands, that may be our own doing."""
        size, beyond = raw_memory.overruns[0]
        raw_memory.overruns.clear()
        if npu.on_overrun is None or any(map(memory.is_made_up, tensors)):
            unsupported(f"the Triton kernel {self.__name__} writing outside a tensor")
        npu.on_overrun(self.__name__, size, beyond)

    def _beside_bookkeeping(self, tensors: dict[str, torch.Tensor]) -> list[str]:
        """Return the phantoms of a kernel that also writes bookkeeping. It may move them, but not depend on them."""
        phantoms = [name for name, tensor in tensors.items() if memory.is_phantom(tensor)]
        return phantoms if phantoms and stored_through(self.fn) & (tensors.keys() - phantoms) else []

    def _interpret(self, grid: list[int], arguments: dict[str, Any], kv_writer: str | None) -> None:
        operands = {name: self._operand(name, value) for name, value in arguments.items()}

        def run() -> None:
            this_process().note_progress()
            self(**operands)

        npu.in_kernel = True
        try:
            with np.errstate(all="ignore"), npu.around_kernel(self.__name__), moving_kv(kv_writer):
                # On the `cpu` backend, kernels on activations have functions of their own.
                if npu.allocator.use_phantoms and not self._needs_programs_alone and math.prod(grid) > 2:
                    self._needs_programs_alone = not programs.run_together(grid, run)
                else:
                    programs.run_one_by_one(grid, run)
        except OutOfBoundsError:
            unsupported(f"the Triton kernel {self.__name__} writing outside a tensor")
        except UnknownValueError:
            unsupported(f"the Triton kernel {self.__name__}, which derives bookkeeping from weights or activations")
        except Exception as error:
            unsupported(f"the Triton kernel {self.__name__} ({type(error).__name__}: {error})")
        npu.in_kernel = False

    def _operand(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.dtype == torch.bfloat16 and "bfloat16" not in language.NAMES:
                unsupported(f"the Triton kernel {self.__name__} on bfloat16 bookkeeping")
            storage = memory.host_storage(value)
            span = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
            return Pointer(value.data_ptr(), _element_type(value.dtype), span)
        return block(value) if type(value) in (int, float) and name not in self._constants else value

    @functools.cached_property
    def _constants(self) -> set[str]:
        return {name for name, each in self.parameters.items() if "constexpr" in str(each.annotation).lower()}


@functools.cache
def _element_type(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(str(dtype).removeprefix("torch."))


def _to_cells(tensor: torch.Tensor) -> Pointer:
    """Return a pointer into a phantom that holds KV. A copy needs only the width of its elements."""
    return Pointer(tensor.data_ptr(), np.dtype(f"uint{8 * tensor.element_size()}"))


def _declare(launched: Launched | None, tensors: Iterable[torch.Tensor]) -> None:
    """Say what the kernel that has just run has loaded and stored."""
    owners = {store.address: tensor for tensor in tensors if (store := memory.backing(tensor))}
    found: dict[tuple[int | None, bool], list[tuple[Any, int]]] = defaultdict(list)
    for storage, writing, addresses, width in raw_memory.touched:
        found[storage.start if storage else None, writing].append((addresses, width))
    for (start, writing), pieces in found.items():
        if start is None:
            if of_kv := [piece for piece in pieces if _first_of(piece[0]) >= PHANTOM_BASE]:
                transfers.touch_ranges(launched or accesses.running_replay(), *regions.of_pieces(of_kv).ranges, writing)
        elif start in owners:
            accesses.touch(launched, owners[start], regions.of_pieces(pieces), "write" if writing else "read")


def _first_of(addresses: Any) -> int:
    return addresses if type(addresses) is int else int(addresses.flat[0])


class Config:
    """This is one candidate of `triton.autotune`. We always take the first."""

    def __init__(self, kwargs: dict[str, Any] | None = None, *args: Any, **options: Any) -> None:
        self.kwargs = kwargs or {}
        vars(self).update(options)


def _jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    return JITFunction(fn) if fn else JITFunction


def _updating(field: str, values: dict[str, Any]) -> Callable[[JITFunction], JITFunction]:
    def decorate(function: JITFunction) -> JITFunction:
        getattr(function, field).update(values)
        return function

    return decorate


def _device_properties(device: Any) -> dict[str, int]:
    cores = run_spec().device.cube_cores if this_process().thread_name() else _USUAL_CORES
    return {"num_aicore": cores, "num_vectorcore": 2 * cores}


MODULES: dict[str, dict[str, Any]] = {
    "triton": {
        "__version__": "3.2.0",
        "_complete": "constexpr_",  # vLLM's kernels for GPUs ask for a newer Triton's `constexpr_function`.
        "jit": _jit,
        "JITFunction": JITFunction,
        "Config": Config,
        "heuristics": lambda values: _updating("heuristics", values),
        "autotune": lambda configs=(), *args, **options: _updating("tuned", configs[0].kwargs if configs else {}),
        "cdiv": lambda x, div: (x + div - 1) // div,
        "next_power_of_2": lambda n: 1 << (int(n) - 1).bit_length(),
        "set_allocator": inert,
        "AsyncCompileMode": contextlib.nullcontext,
    },
    "triton.language": language.NAMES,
    "triton.language.extra.cann.extension": language.ASCEND_NAMES,
    "triton.runtime": {"driver": Bundle(active=Bundle(utils=Bundle(get_device_properties=_device_properties)))},
    "triton.runtime.jit": {"JITFunction": JITFunction},
    "triton.backends": {"backends": {"ascend": Bundle(driver=Bundle(is_active=lambda: True))}},
}
