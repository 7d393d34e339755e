"""This module has the device's kernels for torch's own ops.

An op on real tensors runs on the CPU. One with a phantom among its operands runs on meta tensors, for its shapes.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import emulated, pass_on
from ascendsim.guest.instrument.process_context import run_spec, this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import capture, memory, rotary
from ascendsim.guest.npu.allocator import LARGE_BYTES
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.memory import CPU, META, Layout
from ascendsim.guest.npu.operands import map_over, signature, tensors_in
from ascendsim.guest.npu.races import accesses, pinned
from ascendsim.guest.torch_backend import host_ops, kv_copy_ops

_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_VIEWS = (
    "as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to",
    "set_.source_Storage_storage_offset", "set_.source_Storage", "set_.source_Tensor",
)  # fmt: skip
_COMPOSITES_TO_CATCH = ("arange", "arange.start", "arange.start_step")
_DATA_DEPENDENT = {"nonzero", "masked_select", "_unique2", "unique_consecutive", "equal", "bincount"}
_PROMOTING = ("mm", "bmm")  # On an NPU these take operands of two types. The result has the first one's type.
_USUAL_BINS = 100
_libraries: list[torch.library.Library] = []
_layouts: dict[Any, Any] = {}  # an op and its operands' layouts -> its results' layouts


class _Kernel:
    """This is the device's kernel for one overload of an op."""

    def __init__(self, op: Any) -> None:
        self.op, self.name = op, op._schema.name.partition("::")[2]
        self.parameters = [argument.name for argument in op._schema.arguments]
        self.written = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        self.returns = len(op._schema.returns)
        self.tensor_positions: list[int] = []
        if not torch._C._should_allow_numbers_as_tensors(self.name):
            self.tensor_positions = [index for index, a in enumerate(op._schema.arguments) if str(a.type) == "Tensor"]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        this_process().note_progress()
        npu.timeline.count("device_ops", self.name)
        for ignored in ("generator", "pin_memory"):
            if kwargs.get(ignored) is not None:
                kwargs[ignored] = None
        args = self._numbers_as_tensors(args)
        tensors = tensors_in((*args, *kwargs.values()))
        stores = [store for store in map(memory.backing, tensors) if store and store.host is None]
        arguments = dict(zip(self.parameters, args, strict=False)) | kwargs
        outputs = [arguments[name] for name in self.written]
        written = tensors_in(outputs)
        if self.name == "where" and len(tensors) == 3 and not written and tensors[0].dim():
            launched = accesses.launch_where(*tensors)
        else:
            launched = accesses.launch(self.name, [t for t in tensors if all(t is not out for out in written)], written)
        if _needs_values(self.name, arguments):
            npu.read_back(self.name)
            for tensor in tensors:
                npu.on_host_read(tensor)
        if not tensors:
            result = self._create(args, kwargs)
        elif self.name == "histc" and not outputs and memory.is_made_up(args[0]):
            result = _even_counts(args[0], arguments.get("bins", _USUAL_BINS))
        elif not stores or (self.name in _DATA_DEPENDENT and not any(map(memory.holds_kv, tensors))):
            result = self._compute(args, kwargs, outputs)
        else:
            result = self._shape(args, kwargs, outputs)
            if any(store.rotary is not None for store in stores):
                rotary.follow(
                    [each for each in tensors if each is not kwargs.get("out")], tensors_in(outputs or [result])
                )
            if npu.scope != "runner":
                memory.note_cache_op(tensors)
                memory.note_cache_use(written, may_write=True)
            elif any(store.cells is not None for store in stores):
                npu.queue.launch(kv_copy_ops.plan(self.op, self.name, arguments, outputs[0] if outputs else result))
                kv_copy_ops.declare(launched, self.name, arguments)
            elif self.name == "argmax" or (self.name == "max" and "dim" in arguments):
                indices = tensors_in(outputs or [result])[-1]
                npu.on_argmax(indices, args[0].numel() // max(indices.numel(), 1))
        if not outputs:
            accesses.made(launched, tensors_in([result]))
            return result
        if not self.returns:
            return None
        return outputs[0] if self.returns == 1 else tuple(outputs)

    def _numbers_as_tensors(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Turn a number back into a tensor where the op needs one.

        For `tensor % 128`, torch wraps 128 in a tensor. It unwraps the number again when it calls a Python kernel.
        """
        numbers = [at for at in self.tensor_positions if at < len(args) and isinstance(args[at], int | float | complex)]
        if not numbers:
            return args
        other = next(iter(tensors_in(args)), args[numbers[0]])
        return tuple(
            torch.tensor(value, dtype=torch.result_type(other, value), device=CPU) if at in numbers else value
            for at, value in enumerate(args)
        )

    def _run(self, args: Any, kwargs: dict[str, Any], device: torch.device) -> Any:
        """Run torch's own kernel, on meta tensors or on the host's view of the operands."""
        convert = memory.meta if device is META else memory.host
        placed = {"device": device} if "device" in kwargs else {}
        if device is META and self.name in _PROMOTING:
            args = map_over(lambda tensor: memory.meta(tensor).to(args[0].dtype), args)
        if self.name == "histc" and not args[0].is_floating_point():  # The CPU has it only for floats.
            return pass_on(self.op, convert(args[0]).float(), *args[1:], **kwargs).to(args[0].dtype)
        try:
            with npu.around_kernel(self.name):
                return pass_on(self.op, *map_over(convert, args), **map_over(convert, kwargs) | placed)
        except NotImplementedError:
            if device is META:
                raise
            unsupported(f"the op aten.{self.name} on these operands")

    def _layout(self, args: Any, kwargs: dict[str, Any]) -> Any:
        """Return the layouts of the op's results."""
        key = self, signature(args), signature(tuple(kwargs.items())), torch.get_default_dtype()
        if key not in _layouts:
            with contextlib.suppress(Exception):
                _layouts[key] = map_over(Layout.of, self._run(args, kwargs, META))
        if key not in _layouts:
            # Some meta kernels reject a valid call, or need its values. The call is wrong only if the CPU agrees.
            return map_over(
                Layout.of, self._run(map_over(memory.scratch_copy, args), map_over(memory.scratch_copy, kwargs), CPU)
            )
        return _layouts[key]

    def _create(self, args: Any, kwargs: dict[str, Any]) -> Any:
        tensor = memory.allocate(self._layout(args, kwargs))
        if not memory.is_phantom(tensor):
            memory.host(tensor).copy_(self._run(args, kwargs, CPU))
        return tensor

    def _shape(self, args: Any, kwargs: dict[str, Any], outputs: list[Any]) -> Any:
        """Allocate the results of an op on phantoms, and compute no values."""
        unsized = [out for out in outputs if isinstance(out, torch.Tensor) and not out.numel()]
        if outputs and not (unsized and self.name[-1] != "_"):
            return None
        result = map_over(functools.partial(memory.allocate, computed=True), self._layout(args, kwargs), Layout)
        self._resize(outputs, result)
        return result

    def _compute(self, args: Any, kwargs: dict[str, Any], outputs: list[Any]) -> Any:
        """Compute the values of an op on real tensors."""
        if not outputs:
            made_up = any(map(memory.is_made_up, tensors_in(args)))
            result = map_over(functools.partial(memory.adopt, made_up=made_up), self._run(args, kwargs, CPU))
            if npu.queue.recording:
                npu.queue.launch(lambda: _refill(result, self._run(args, kwargs, CPU)))
            return result
        if self.name[-1] != "_" and any(isinstance(out, torch.Tensor) and not out.numel() for out in outputs):
            fresh = {
                name: torch.empty(0, dtype=kwargs[name].dtype, device=CPU) for name in self.written if name in kwargs
            }
            self._resize(outputs, map_over(memory.adopt, self._run(args, kwargs | fresh, CPU)))
        elif npu.queue.recording or not self._zeroes_fresh_memory(args):
            npu.queue.launch(lambda: self._run(args, kwargs, CPU))
        return None

    def _zeroes_fresh_memory(self, args: Any) -> bool:
        """Return whether the op zeroes untouched memory. Running such an op would only make the pages resident."""
        zeroes = self.name == "zero_"
        if self.name == "fill_":
            zeroes = not isinstance(args[1], torch.Tensor) and not args[1]
        elif self.name == "_index_put_impl_" and npu.warming_up:  # During steps, a wrong index must still raise.
            zeroes = not args[2].dim() and not memory.host(args[2]).item()
        store = memory.backing(args[0]) if zeroes else None
        return store is not None and store.untouched

    def _resize(self, outputs: list[Any], result: Any) -> None:
        for out, made in zip(outputs, result if isinstance(result, tuple) else (result,), strict=False):
            if not out.numel() and made.numel():
                memory.assign(out, made)


def _needs_values(name: str, arguments: dict[str, Any]) -> bool:
    """Return whether the size of the op's result depends on values, so that the host must wait for them."""
    if name == "index":
        return any(each is not None and each.dtype == torch.bool and not each.is_cpu for each in arguments["indices"])
    return (
        name in _DATA_DEPENDENT
        or name == "unique_dim"
        or (name == "repeat_interleave" and arguments.get("output_size") is None)
    )


def _even_counts(values: torch.Tensor, bins: int) -> torch.Tensor:
    """Spread made-up values evenly. They are the experts of a dummy batch, and their counts size the all-to-all."""
    counts = (values.numel() + torch.arange(bins - 1, -1, -1, device=CPU)) // bins
    return memory.adopt(counts.to(values.dtype), made_up=True)


def _refill(result: Any, values: Any) -> None:
    for tensor, value in zip(tensors_in([result]), tensors_in([values]), strict=True):
        memory.host(tensor).copy_(value)


def _copy(destination: torch.Tensor, source: Any, non_blocking: bool = False) -> torch.Tensor:
    this_process().note_progress()
    if not isinstance(source, torch.Tensor):
        source = torch.tensor(source, device=CPU)
    if destination.is_meta or source.is_meta:
        return destination
    if source.shape != destination.shape:
        pass_on(torch.broadcast_to, memory.meta(source), destination.shape)  # raises if the shapes do not agree
    if npu.on_copy:
        npu.on_copy(destination, source)
    kind = "a copy to the device" if source.is_cpu else "a copy"
    if destination.is_cpu:
        kind = "a copy to the host"
        npu.on_host_read(source)
    # torch_npu waits for the stream after a copy from or to pageable memory, whatever `non_blocking` says.
    # A host tensor that is not contiguous goes through a pageable one.
    on_host = destination if destination.is_cpu else source
    in_background = non_blocking and on_host.is_pinned() and on_host.is_contiguous()
    is_download = in_background and destination.is_cpu and not memory.holds_kv(source)
    launched = accesses.launch_copy(kind, destination, source, "download" if is_download else "copy")
    is_captured = non_blocking and (npu.queue.recording or npu.captured_stream)
    _time_copy(destination, source, waits=not (in_background or is_captured))
    if launched and in_background:
        pinned.copy_in_background(launched, destination, source, lambda: _launch_copy(destination, source))
    else:
        _launch_copy(destination, source)
    return destination


def _launch_copy(destination: torch.Tensor, source: torch.Tensor) -> None:
    if to_phantom := memory.is_phantom(destination):
        rotary.follow([source], [destination])
    if to_phantom and npu.scope != "runner":
        memory.note_cache_op((source, destination))
        memory.note_cache_use([destination], may_write=True)
    elif memory.holds_kv(source) or memory.holds_kv(destination) or (to_phantom and memory.looks_like_kv(source)):
        npu.queue.launch(kv_copy_ops.copy(destination, source))
        kv_copy_ops.note_write(destination, None, "copy")
    elif not to_phantom:
        npu.queue.launch(lambda: _copy_values(destination, source))


def _time_copy(destination: torch.Tensor, source: torch.Tensor, *, waits: bool) -> None:
    if destination.is_cpu != source.is_cpu:
        npu.timeline.copy(destination.nbytes)
    if destination.is_cpu and waits:
        npu.read_back("copy")
    elif destination.is_cpu:
        npu.timeline.unread_copies += npu.timeline.count("d2h_copies", "copy")
    elif not source.is_cpu:
        npu.timeline.count("device_ops", "copy")
    elif npu.timeline.count("h2d_copies", "copy") and source.numel():
        if run_spec().watch.all_sites:
            npu.timeline.call_sites.did("h2d_copies", "copy", (destination.data_ptr(), host_ops.content(source)))
        if not source.is_pinned():
            npu.timeline.call_sites.flag("pageable-copy", "h2d_copies", "copy")
    if waits and source.is_cpu and source.numel():
        # The compiler would have turned a constant of the host into one of the device.
        if npu.captured_stream and (not npu.has_bypassed_compiler or capture.is_inside_custom_op()):
            npu.refuse_wait_in_capture("a copy to the device")
        if npu.timeline.stepping and not npu.captured_stream:
            npu.timeline.count_blocking_copy()
            npu.synchronize("copy", counted=False)


def _copy_values(destination: torch.Tensor, source: torch.Tensor) -> None:
    store, values = memory.backing(destination), memory.host(source)
    # What is computed from weights is mostly zeros. Writing those over zeros would only use up memory.
    is_blank = npu.loading_weights and store and store.untouched and store.nbytes >= LARGE_BYTES
    if not (is_blank and values.dtype in (torch.int32, torch.int64) and not values.any()):
        pass_on(memory.host(destination).copy_, values)


def _to_copy(source: torch.Tensor, *, dtype: Any = None, device: Any = None, **options: Any) -> torch.Tensor:
    copy = torch.empty(source.shape, dtype=dtype or source.dtype, device=device or source.device)
    if npu.scope == "model" and memory.is_made_up(source):
        memory.mark_made_up(copy)
    if copy.is_cpu and options.get("non_blocking"):  # torch_npu pins the result, so that the host need not wait.
        pinned.pin(copy)
    return _copy(copy, source, options.get("non_blocking", False))


def _empty(size: Sequence[int], *, dtype: torch.dtype | None = None, **options: Any) -> torch.Tensor:
    this_process().note_progress()
    if min(size, default=0) < 0:
        raise emulated(RuntimeError(f"Trying to create tensor with negative dimension: {list(size)}"))
    return memory.empty(size, dtype or torch.get_default_dtype())


def _empty_strided(size: Sequence[int], stride: Sequence[int], *, dtype: Any = None, **options: Any) -> torch.Tensor:
    return memory.allocate(Layout(size, stride, dtype or torch.get_default_dtype()))


def _item(tensor: torch.Tensor) -> Any:
    if memory.holds_kv(tensor):
        unsupported("reading a value of KV")
    accesses.launch("item", [tensor])
    npu.read_back("item")
    npu.on_host_read(tensor)
    if memory.is_made_up(tensor):
        attribution.mark_caller_misled("a check of the values of weights or activations")
    return memory.host(tensor).item()


def _allclose(one: torch.Tensor, other: torch.Tensor, *args: Any, **kwargs: Any) -> bool:
    """Compare two tensors. Made-up values count as close, because their arithmetic is not simulated."""
    if memory.holds_kv(one) or memory.holds_kv(other):
        unsupported("reading a value of KV")
    npu.read_back("allclose")
    npu.on_host_read(one)
    npu.on_host_read(other)
    if memory.is_made_up(one) or memory.is_made_up(other):
        return True
    return pass_on(torch.allclose, memory.host(one), memory.host(other), *args, **kwargs)


def _resize(tensor: torch.Tensor, size: Any, memory_format: Any = None) -> torch.Tensor:
    if tuple(size) != tensor.shape:
        resized = torch.empty(size, dtype=tensor.dtype, device=tensor.device)
        kept = min(tensor.numel(), resized.numel())
        if kept:
            resized.view(-1)[:kept] = tensor.reshape(-1)[:kept]
        memory.assign(tensor, resized)
    return tensor


def _overload(name: str) -> Any:
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


@functools.cache
def _kernel(op: Any) -> _Kernel:
    return _Kernel(_overload(op) if isinstance(op, str) else op)


def _dispatch(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _kernel(op)(*args, **kwargs)


def _fallback(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run an op that has no CPU kernel. An op outside `aten` is a native kernel, so it is unsupported."""
    if op.namespace != "aten":
        unsupported(f"the op {op.name()}")
    return _dispatch(op, *args, **kwargs)


def install(own: dict[str, Callable[..., Any]]) -> None:
    kernels: dict[str, Callable[..., Any]] = {
        "empty.memory_format": _empty,
        "empty_strided": _empty_strided,
        "copy_": _copy,
        "_to_copy": _to_copy,
        "_local_scalar_dense": _item,
        "allclose": _allclose,
        "resize_": _resize,
        "convolution_overrideable": functools.partial(_dispatch, "convolution"),
        **{name: functools.partial(_overload(name)._handle.redispatch_boxed, _CPU_KEYS) for name in _VIEWS},
        **own,
    }
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace == "aten" and (
            name in _COMPOSITES_TO_CATCH or torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "CPU")
        ):
            kernels.setdefault(name, functools.partial(_dispatch, name))
    _libraries.extend((torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")))
    for name, function in kernels.items():
        _libraries[0].impl(name, function, "PrivateUse1")
    _libraries[1].fallback(_fallback, "PrivateUse1")
