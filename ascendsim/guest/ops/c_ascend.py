"""The target's own ops are in `torch.ops._C_ascend`. One without a rule of ours uses the target's meta kernel.

That kernel is C++. The coordinator compiles it when it is first needed, and keeps it in the cache.
"""

import ctypes
import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.placeholders import Placeholder
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import note, unsupported
from ascendsim.guest.npu.operands import signature, tensors_in
from ascendsim.guest.ops import preconditions, sizes
from ascendsim.guest.ops.native import Effect, NativeOp, Rule
from ascendsim.protocol import services
from ascendsim.protocol.messages import META_NAMESPACE, Program

_libraries: list[Any] = []
_ruled: set[str] = set()


def install(rules: Mapping[str, Rule], effects: Mapping[str, Effect]) -> None:
    """Let `torch.ops._C_ascend` make each op when the target first asks for it."""

    def make(name: str) -> NativeOp:
        rule = functools.partial(_shape, name, rules.get(name))
        parameters = functools.partial(_parameters, name)
        return NativeOp(f"_C_ascend.{name}", lambda overload: rule, parameters, effects.get(name))

    _ruled.update(rules)
    vars(torch.ops._C_ascend)["_make"] = make


def has_shapes(name: str) -> bool:
    """Return whether the op has a rule, a meta kernel of the target's, or no results."""
    if name in _ruled or any(not each.returns for each in _schemas(name)):
        return True
    _load_compiled(name)
    qualified = f"{META_NAMESPACE}::{name}"
    return bool(_schemas(name)) and torch._C._dispatch_has_kernel_for_dispatch_key(
        qualified, "CompositeExplicitAutograd"
    )


@functools.cache
def _schemas(name: str) -> list[Any]:
    """Return the op's schemas, which the coordinator reads from the target's C++ source."""
    return list(map(torch._C.parse_schema, loop.call(services.Ops.schemas, name)))


def _parameters(name: str) -> list[str]:
    """Return the names of the parameters in the op's last schema."""
    schemas = _schemas(name)
    if not schemas:
        return []
    return [each.name for each in schemas[-1].arguments]


@functools.cache
def _preconditions(name: str) -> Program | None:
    program: Program | None = loop.call(services.Ops.preconditions, name)
    return program


def _check_preconditions(name: str, schema: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Raise what the op's own TORCH_CHECKs would raise."""
    if program := _preconditions(name):
        later = (kwargs.get(each.name, each.default_value) for each in schema.arguments[len(args) :])
        if broken := preconditions.first_broken(program, [*args, *later]):
            attribution.refuse_call(f"_C_ascend.{name} needs {broken}")


def _check_call(name: str, args: Any, kwargs: dict[str, Any]) -> None:
    """Raise what torch would raise, if the call fits no schema. The target's op is built from this very source."""
    problem = ""
    for schema in _schemas(name):
        try:
            torch._C._check_schema_allow_fake_script_object(schema, *args, **kwargs)
        except (RuntimeError, TypeError) as error:
            reason = re.split("Declaration|Schema", str(error))[0]
            problem = " ".join(reason.split())[:400]
        else:
            _check_preconditions(name, schema, args, kwargs)
            return
    if problem and not any(isinstance(value, Placeholder) for value in (*args, *kwargs.values())):
        raise attribution.emulated(RuntimeError(problem))


def _shape(name: str, rule: Rule | None, /, *args: Any, **kwargs: Any) -> Any:
    """Check the call, and return its results as meta tensors: from our rule, or else from the target's meta kernel."""
    _check_call(name, args, kwargs)
    try:
        results = rule(*args, **kwargs) if rule else NotImplemented
    except (TypeError, KeyError, IndexError, ValueError, AttributeError):  # The rule does not know this form of call.
        results = NotImplemented
    if results is NotImplemented or run_spec().watch.meta_kernels:
        own = results
        results = _compiled(name, args, kwargs)
        if run_spec().watch.meta_kernels and _differ(own, results):
            note(f"The rule for _C_ascend.{name} gives {signature(own)}, and the meta kernel {signature(results)}.")
    return results


def _differ(own: Any, compiled: Any) -> bool:
    """Return whether the results of our rule and of the meta kernel differ in a shape or a type."""
    if own is NotImplemented:
        return True
    if own is None:  # An op that works in place may also return its arguments, which nobody uses.
        return False
    own_layouts = [(each.shape, each.dtype) for each in tensors_in([own])]
    compiled_layouts = [(each.shape, each.dtype) for each in tensors_in([compiled])]
    return own_layouts != compiled_layouts


def load(folder: Path, soc_name: str) -> None:
    """Define the ops of a compiled folder in a namespace of their own."""
    library = torch.library.Library(META_NAMESPACE, "FRAGMENT")
    _libraries.append(library)
    for schema in json.loads((folder / "schemas.json").read_text()):
        library.define(schema)
    shared_library = ctypes.CDLL(str(folder / "meta.so"))
    soc_variable = (ctypes.c_char * 64).in_dll(shared_library, "soc_name")
    soc_variable.value = soc_name.encode()


def _load_compiled(name: str) -> None:
    if not _libraries:
        folder, problem = loop.call(services.Ops.meta_kernels)
        if problem:
            unsupported(f"the op _C_ascend.{name}, because {problem}")
        load(Path(folder), torch.npu.get_device_name())


def _compiled(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Run the target's own meta kernel of the op. The first call loads the compiled kernels."""
    if not _schemas(name):
        unsupported(f"the op _C_ascend.{name}, because the target's source does not define it")
    _load_compiled(name)
    packet = getattr(getattr(torch.ops, META_NAMESPACE), name, None)
    if packet is None:
        unsupported(f"the op _C_ascend.{name}, because the target's source does not define it")
    try:
        return packet(*args, **kwargs)
    except NotImplementedError:
        if any(getattr(packet, each)._schema.returns for each in packet.overloads()):
            unsupported(f"the op _C_ascend.{name}, whose meta kernel is missing or needs CANN")
    except Exception as error:
        sizes.refuse_if_they_disagree(f"_C_ascend.{name}", packet, args, kwargs)
        unsupported(f"this call of _C_ascend.{name}: {' '.join(str(error).split())[:300]}")
    return None
