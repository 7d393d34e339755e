"""This module has Triton's values: blocks, pointers and their types."""

import functools
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ascendsim.guest.npu.device import npu
from ascendsim.guest.triton import raw_memory


class DivergenceError(Exception):
    """The programs that run together must part. The argument has a label for each, which is equal within a group."""


def is_column(value: Any) -> bool:
    """Return whether this is one number for each of the programs that run together."""
    return isinstance(value, np.ndarray) and value.shape[1:] == (1,)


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
def type_of(dtype: np.dtype[Any]) -> Any:
    return IntegerType(dtype) if dtype.kind in "iu" else dtype


class Block(np.ndarray):
    """A block is a Triton value. It is immutable, and it stays a block when it has no dimensions."""

    @property
    def dtype(self) -> Any:
        return type_of(super().dtype)

    @dtype.setter
    def dtype(self, value: Any) -> None:  # NumPy makes a view with another type in this way.
        vars(np.ndarray)["dtype"].__set__(self, value)

    def to(self, dtype: Any, bitcast: bool = False, **options: Any) -> Any:
        if isinstance(dtype, PointerType):
            return Pointer(np.asarray(self, np.int64), np.dtype(dtype.element_ty), _span_at(self))
        return self.view(dtype) if bitcast else self.astype(dtype)

    cast = to

    def __bool__(self) -> bool:
        if is_column(self):
            taken = np.count_nonzero(self)
            if 0 < taken < len(self):
                raise DivergenceError(np.asarray(self)[:, 0] != 0)
            return bool(taken)
        return super().__bool__()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array).view(Block)


for _name in ("add", "sub", "mul", "and", "or", "xor", "floordiv", "mod", "lshift", "rshift", "truediv"):
    setattr(Block, f"__i{_name}__", getattr(np.ndarray, f"__{_name}__"))


def _span_at(addresses: Block) -> range | None:
    """Return the real tensor that begins at an address which a kernel has loaded. Programs part by their tensors."""
    if addresses.ndim and not (is_column(addresses) and raw_memory.can_undo()):
        return None
    sizes = npu.allocator.real_sizes
    starts = [each if each in sizes else 0 for each in addresses.ravel().tolist()]
    if len(set(starts)) == 1:
        return range(starts[0], starts[0] + sizes[starts[0]]) if starts[0] else None
    raise DivergenceError(np.array(starts))


def block(value: Any, dtype: Any = None) -> Block:
    return np.asarray(value, dtype).view(Block)


class PointerType:
    """This is the type of a pointer to such elements."""

    def __init__(self, element_ty: Any) -> None:
        self.element_ty = element_ty


class Pointer:
    """A pointer holds byte addresses. `span` is its tensor's storage; an address that was loaded may have none."""

    __array_ufunc__ = None
    __slots__ = ("addresses", "element", "span")

    def __init__(self, addresses: Any, element: np.dtype[Any], span: range | None = None) -> None:
        # One address is a Python integer, which is much quicker than an array. Most pointers of a kernel are such.
        self.addresses: Any = addresses if isinstance(addresses, np.ndarray) and addresses.ndim else int(addresses)
        self.element, self.span = element, span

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
        return PointerType(type_of(self.element))

    type = dtype

    def to(self, kind: Any) -> Any:
        if isinstance(kind, PointerType):
            return Pointer(self.addresses, np.dtype(kind.element_ty), self.span)
        return block(self.addresses, kind)


class UnknownValueError(Exception):
    """A kernel has used a phantom's value for an address, a branch or its bookkeeping."""


class Sink(NDArrayOperatorsMixin):
    """A sink stands for a phantom's address, and for whatever is loaded or computed from that."""

    def __array_ufunc__(self, *args: Any, **options: Any) -> "Sink":
        return self

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise UnknownValueError

    to = __getitem__ = __array_ufunc__
    __bool__ = __int__ = __array__
