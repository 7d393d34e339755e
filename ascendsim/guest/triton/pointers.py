"""This module has Triton's values and pointers, and the loads and stores through them."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import by_address
from ascendsim.guest.npu.memory import granule_bytes
from ascendsim.protocol.messages import PHANTOM_BASE

_kv_writer: str | None = None
touched: list[tuple[range | None, bool, Any, int]] = []  # each load's or store's storage, writing, addresses and width


@contextlib.contextmanager
def moving_kv(writer: str | None) -> Iterator[None]:
    """Name the kernel that runs, if it is one that may move KV through a table of addresses."""
    global _kv_writer
    _kv_writer = writer
    yield
    _kv_writer = None


def is_moving_kv() -> bool:
    return _kv_writer is not None


class DivergenceError(Exception):
    """Of the programs that run at once, only some take a branch. The argument marks those."""


class IntegerType:
    """This is a NumPy type that also tells its width, as Triton's types do. NumPy takes it by its `dtype`."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.primitive_bitwidth = dtype, 8 * dtype.itemsize

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dtype, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.dtype == other)

    def __hash__(self) -> int:
        return hash(self.dtype)


@functools.cache
def _type_of(dtype: np.dtype[Any]) -> Any:
    return IntegerType(dtype) if dtype.kind in "iu" else dtype


class Block(np.ndarray):
    """A block is a Triton value. It is immutable, and it stays a block when it has no dimensions."""

    @property
    def dtype(self) -> Any:
        return _type_of(super().dtype)

    @dtype.setter
    def dtype(self, value: Any) -> None:  # NumPy makes a view with another type in this way.
        vars(np.ndarray)["dtype"].__set__(self, value)

    def to(self, dtype: Any, bitcast: bool = False, **options: Any) -> Any:
        if isinstance(dtype, PointerType):
            return Pointer(np.asarray(self).astype(np.int64), dtype.element_ty)
        return self.view(dtype) if bitcast else self.astype(dtype)

    cast = to

    def __bool__(self) -> bool:
        if self.ndim == 2 and self.shape[1] == 1:  # Several programs run at once, and each has a row.
            if (taken := np.asarray(self)[:, 0] != 0).any() != taken.all():
                raise DivergenceError(taken)
            return bool(taken[0])
        return super().__bool__()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array).view(Block)


for _name in ("add", "sub", "mul", "and", "or", "xor", "floordiv", "mod", "lshift", "rshift", "truediv"):
    setattr(Block, f"__i{_name}__", getattr(np.ndarray, f"__{_name}__"))


def block(value: Any, dtype: Any = None) -> Block:
    return np.asarray(value, dtype).view(Block)


class OutOfBoundsError(Exception):
    """A kernel has stored outside its tensor."""


class PointerType:
    """This is the type of a pointer to such elements."""

    def __init__(self, element_ty: Any) -> None:
        self.element_ty = element_ty


class Pointer:
    """A pointer holds byte addresses. `span` is its tensor's storage; an address that was loaded has none."""

    __array_ufunc__ = None
    __slots__ = ("addresses", "element", "span")

    def __init__(self, addresses: Any, dtype: Any, span: range | None = None) -> None:
        # One address is a Python integer, which is much quicker than an array. Most pointers of a kernel are such.
        self.addresses = addresses if isinstance(addresses, np.ndarray) and addresses.ndim else int(addresses)
        self.element, self.span = np.dtype(dtype), span

    def __add__(self, offsets: Any) -> "Pointer":
        if hasattr(type(offsets), "counts_up"):  # A ramp adds itself.
            return offsets.__add__(self)
        steps = np.asarray(offsets, np.int64) if getattr(offsets, "ndim", 0) else int(offsets)
        return Pointer(self.addresses + steps * self.element.itemsize, self.element, self.span)

    __radd__ = __add__

    def __sub__(self, offsets: Any) -> "Pointer":
        return self + -offsets

    def __getitem__(self, index: Any) -> "Pointer":
        return Pointer(np.asarray(self.addresses)[index], self.element, self.span)

    @property
    def dtype(self) -> PointerType:
        return PointerType(_type_of(self.element))

    type = dtype

    def to(self, kind: Any) -> Any:
        if isinstance(kind, PointerType):
            return Pointer(self.addresses, kind.element_ty, self.span)
        return block(self.addresses, kind)


class Sink:
    """A sink stands for a phantom that a kernel only stores to."""

    __array_ufunc__ = None

    def __add__(self, offsets: Any) -> "Sink":
        return self

    __radd__ = __add__


def _real(address: int, nbytes: int, element: Any) -> NDArray[Any]:
    return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address)), element)


def _reach(pointer: Pointer, addresses: NDArray[Any], *, writing: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the memory that these addresses span, and their places in it. For a phantom, that is its cells."""
    low, high, size = int(addresses.min()), int(addresses.max()), pointer.element.itemsize
    if low < PHANTOM_BASE:
        touched.append((pointer.span, writing, addresses, size))
        if pointer.span and not (low in pointer.span and high + size <= pointer.span.stop):
            raise OutOfBoundsError
        return _real(low, high - low + size, pointer.element), (addresses - low) // size
    if _kv_writer is None:
        return np.zeros(1, np.uint8), np.zeros(len(addresses), np.int64)
    return cells(low, high + size, writing=writing), addresses // granule_bytes() - low // granule_bytes()


def real_run(pointer: Pointer, run: range, *, writing: bool) -> NDArray[Any]:
    """Return the elements of real memory at some neighbouring addresses."""
    if not run:
        return np.empty(0, pointer.element)
    touched.append((pointer.span, writing, run.start, len(run)))
    return _real(run.start, len(run), pointer.element)


def cells(start: int, end: int, *, writing: bool) -> NDArray[np.uint8]:
    """Return the cells of the phantom between two addresses."""
    granule = granule_bytes()
    first = start // granule
    found = by_address.phantom_cells(first * granule, (end - 1) // granule - first + 1, _kv_writer if writing else None)
    if found is None:
        raise OutOfBoundsError
    touched.append((None, writing, start, end - start))
    return found


def zero_phantom(start: int, end: int) -> None:
    if _kv_writer is not None:
        cells(start, end, writing=True)[:] = 0


def _masked(pointer: Pointer, mask: Any, *others: Any) -> Any:
    return np.broadcast_arrays(pointer.addresses, np.asarray(True if mask is None else mask, bool), *others)


def load(pointer: Pointer, mask: Any = None, other: Any = None, **options: Any) -> Block:
    """Load values. Kernels read past a tensor and then discard the result, so what lies outside reads as `other`."""
    span, element = pointer.span, pointer.element
    if mask is None and type(pointer.addresses) is int and span and pointer.addresses in span:
        touched.append((span, False, pointer.addresses, element.itemsize))
        return _real(pointer.addresses, element.itemsize, element).reshape(()).copy().view(Block)
    addresses, wanted = _masked(pointer, mask)
    if span is not None:
        wanted = wanted & (span.start <= addresses) & (addresses < span.stop)
    result = np.empty(addresses.shape, element)
    result[...] = 0 if other is None else other
    if (chosen := addresses[wanted]).size:
        memory, places = _reach(pointer, chosen, writing=False)
        # A kernel that copies KV sees each granule as its cell, repeated.
        is_phantom = chosen[0] >= PHANTOM_BASE
        result[wanted] = memory[places].repeat(element.itemsize).view(element) if is_phantom else memory[places]
    return result.view(Block)


def store(pointer: Pointer | Sink, value: Any, mask: Any = None, **options: Any) -> None:
    if isinstance(pointer, Sink):
        return
    addresses, wanted, values = _masked(pointer, mask, value)
    if not (chosen := addresses[wanted]).size:
        return
    stored, element = values[wanted], pointer.element
    if chosen[0] < PHANTOM_BASE:
        memory, places = _reach(pointer, chosen, writing=True)
        memory[places] = stored
        return
    # The last element of each granule gives its cell. Each run of granules may lie in another phantom.
    steps = np.diff(chosen // granule_bytes(), append=0)
    last = np.flatnonzero(steps)
    new = stored[last].astype(element).view(np.uint8)[:: element.itemsize]
    for start, end in itertools.pairwise([0, *(np.flatnonzero(steps[last] != 1) + 1).tolist()]):
        memory, _ = _reach(pointer, chosen[last[[start, end - 1]]], writing=True)
        memory[: end - start] = new[start:end][: len(memory)]


def atomic(operation: np.ufunc) -> Callable[..., Block]:
    def apply(pointer: Pointer, val: Any, mask: Any = None, **options: Any) -> Block:
        before = load(pointer, mask)
        addresses, wanted, values = _masked(pointer, mask, val)
        if (chosen := addresses[wanted]).size:
            if chosen[0] >= PHANTOM_BASE:
                unsupported("an atomic Triton op on weights, activations or KV")
            memory, places = _reach(pointer, chosen, writing=True)
            operation.at(memory, places, values[wanted].astype(pointer.element))
        return before

    return apply
