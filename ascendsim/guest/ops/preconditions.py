"""This module evaluates an op's TORCH_CHECKs on the shapes, types and numbers of one call.

A value may be unknown, such as a tensor's address. A check is broken only if it certainly is.
"""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ascendsim.protocol.messages import Program

_DEEPEST_CALL = 6
_UNKNOWN = object()
_TYPES = {
    "Half": torch.float16, "Float16": torch.float16, "BFloat16": torch.bfloat16, "Float": torch.float32,
    "Float32": torch.float32, "Double": torch.float64, "Int": torch.int32, "Int32": torch.int32, "Long": torch.int64,
    "Int64": torch.int64, "Char": torch.int8, "Int8": torch.int8, "Byte": torch.uint8, "UInt8": torch.uint8,
    "Bool": torch.bool, "Short": torch.int16, "Float8_e4m3fn": torch.float8_e4m3fn, "Float8_e5m2": torch.float8_e5m2,
}  # fmt: skip
_TYPE_NAME = re.compile(r"(?:at|torch|c10)::(?:ScalarType::|k)(\w+)")
_CONVERSION = re.compile(r"std::string|static_cast<(u?int64_t|int|size_t|int32_t)>")


def _divide(one: Any, other: Any) -> Any:
    """Divide as C++ does: a quotient of integers is rounded toward zero."""
    if isinstance(one, float) or isinstance(other, float):
        return one / other
    quotient = abs(one) // abs(other)
    has_same_sign = (one < 0) == (other < 0)
    return quotient if has_same_sign else -quotient


def _negate(value: Any) -> Any:
    truth = _truth(value)
    return truth if truth is _UNKNOWN else not truth


_OPERATORS: dict[str, Callable[..., Any]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "+": operator.add, "*": operator.mul, "/": _divide, "<<": operator.lshift, "!": _negate,
    "-": lambda one, other=None: -one if other is None else one - other,
    "%": lambda one, other: one - other * _divide(one, other),
    "[": lambda values, index: values[index] if isinstance(values, list) else _UNKNOWN,
}  # fmt: skip
_OF_TENSORS: dict[str, Callable[..., Any]] = {
    "dim": torch.Tensor.dim,
    "numel": torch.Tensor.numel,
    "element_size": torch.Tensor.element_size,
    "is_contiguous": lambda tensor: tensor.is_contiguous(),
    "size": lambda tensor, axis: tensor.shape[axis],
    "stride": lambda tensor, axis: tensor.stride(axis),
    "sizes": lambda tensor: list(tensor.shape),
    "scalar_type": lambda tensor: tensor.dtype,
    "dtype": lambda tensor: tensor.dtype,
}
_OF_ANY_VALUE: dict[str, Callable[..., Any]] = {
    "has_value": lambda value: value is not None,
    "defined": lambda value: value is not None,
    "value": lambda value: _UNKNOWN if value is None else value,
    "value_or": lambda value, other: other if value is None else value,
    "size": len,
    "empty": lambda value: not len(value),
}


class _BrokenError(Exception):
    """This ends the evaluation at a TORCH_CHECK that certainly fails. Its argument describes the check."""


class _ReturnError(Exception):
    """This carries out a C++ `return` statement. Its argument is the function's result."""


def first_broken(program: Program, arguments: Sequence[Any]) -> str | None:
    """Return the first condition that the call certainly breaks, with its place in the source."""
    values = [list(each) if isinstance(each, tuple) else each for each in arguments]
    try:
        _Frame(program, 0).call(program.entry, values)
    except _BrokenError as broken:
        return str(broken)
    return None


class _Frame:
    """A frame evaluates the statements of one call of a C++ function, and holds that call's variables."""

    def __init__(self, program: Program, depth: int) -> None:
        self._program, self._depth = program, depth
        self._variables: dict[str, Any] = {}

    def call(self, name: str, values: Sequence[Any]) -> Any:
        """Run a function of the program in a new frame. The result is unknown if we cannot follow the call."""
        parameters, statements = self._program.functions.get(name, ([], []))
        if len(parameters) != len(values) or self._depth > _DEEPEST_CALL:
            return _UNKNOWN
        inner = _Frame(self._program, self._depth + 1)
        inner._variables.update(zip(parameters, values, strict=True))
        try:
            inner._run(statements)
        except _ReturnError as ended:
            return ended.args[0]
        return _UNKNOWN

    def _run(self, statements: Sequence[Any]) -> None:
        for statement in statements:
            match statement:
                case "check", condition, text if self._test(condition) is False:
                    raise _BrokenError(text)
                case "let", name, value:
                    self._variables[name] = self._value(value)
                case "do", value:
                    self._value(value)
                case "forget", names:
                    self._variables.update(dict.fromkeys(names, _UNKNOWN))
                case "return", value:
                    raise _ReturnError(self._value(value))
                case "if", condition, then, otherwise:
                    holds = self._test(condition)
                    if holds is _UNKNOWN:
                        self._skip([*then, *otherwise])
                    else:
                        self._run(then if holds else otherwise)

    def _skip(self, statements: Sequence[Any]) -> None:
        """Forget all that these statements may change, because it is not known whether they run."""
        for statement in statements:
            match statement:
                case "let", name, _:
                    self._variables[name] = _UNKNOWN
                case "forget", _:
                    self._run([statement])
                case "return", _:
                    raise _ReturnError(_UNKNOWN)
                case "if", _, then, otherwise:
                    self._skip([*then, *otherwise])

    def _test(self, condition: Any) -> Any:
        """Evaluate a condition to True, False or `_UNKNOWN`."""
        value = self._value(condition)
        return value if value is _UNKNOWN else _truth(value)

    def _value(self, expression: Any) -> Any:
        match expression:
            case "constant", value:
                return value
            case "name", name:
                return self._named(name)
            case "operator", "&&" | "||" as symbol, one, other:
                return self._either(one, other, decides=symbol == "||")
            case "operator", "?", condition, one, other:
                holds = self._test(condition)
                if holds is _UNKNOWN:
                    return _UNKNOWN
                return self._value(one if holds else other)
            case "operator", symbol, *operands:
                return _applied(_OPERATORS.get(symbol), list(map(self._value, operands)))
            case "method", name, *operands:
                return _method(name, list(map(self._value, operands)))
            case "call", name, operand if _CONVERSION.fullmatch(name):
                value = self._value(operand)
                return value if isinstance(value, int | str) else _UNKNOWN
            case "call", name, *operands:
                return self.call(name, list(map(self._value, operands)))

    def _named(self, name: str) -> Any:
        """Return the value of a name, which may be one of torch's types, a variable or a constant."""
        if kind := _TYPE_NAME.fullmatch(name):
            return _TYPES.get(kind[1], _UNKNOWN)
        return self._variables.get(name, self._program.constants.get(name, _UNKNOWN))

    def _either(self, one: Any, other: Any, *, decides: bool) -> Any:
        """Evaluate `&&` or `||`. One side that has the deciding value is enough, even if the other is unknown."""
        first = self._test(one)
        if first is decides:
            return decides
        second = self._test(other)
        if second is decides:
            return decides
        if _UNKNOWN in (first, second):
            return _UNKNOWN
        return not decides


def _truth(value: Any) -> Any:
    """Return a value's truth in C++.

    That of zero is unknown: a plain 0 is false, but a `std::optional` that holds 0 is true.
    """
    if isinstance(value, bool):
        return value
    if isinstance(value, int | float) and not value:
        return _UNKNOWN
    return value is not None


def _method(name: str, values: list[Any]) -> Any:
    """Evaluate a C++ method call. The first value is the object, and the others are the arguments."""
    name = name.removeprefix("sym_")
    if isinstance(values[0], torch.Tensor) and name in _OF_TENSORS:
        return _applied(_OF_TENSORS[name], values)
    return _applied(_OF_ANY_VALUE.get(name), values)


def _applied(function: Callable[..., Any] | None, values: list[Any]) -> Any:
    """Apply the function. The result is unknown if the function or a value is unknown, or if the call fails."""
    if function is None or any(each is _UNKNOWN for each in values):
        return _UNKNOWN
    if function in (operator.eq, operator.ne) and not _are_comparable(*values):
        return _UNKNOWN
    try:
        return function(*values)
    except (TypeError, IndexError, ZeroDivisionError, RuntimeError):
        return _UNKNOWN


def _are_comparable(one: Any, other: Any) -> bool:
    """Return whether Python compares two values as C++ does. A schema gives a type as a number, for example."""
    kinds = int | float, str, torch.dtype, list
    return any(isinstance(one, kind) and isinstance(other, kind) for kind in kinds)
