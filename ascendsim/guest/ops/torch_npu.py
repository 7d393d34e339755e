"""torch_npu's own schemas check each call of its ops, and its own meta kernels shape the results.

Both come from its wheel. An op is defined in torch's dispatcher only when it is first called.
"""

import contextlib
import difflib
import functools
import importlib.util
import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.placeholders import Placeholder, inert
from ascendsim.guest.instrument.unsupported import Bundle, unsupported
from ascendsim.guest.npu.operands import tensors_in
from ascendsim.guest.ops import contracts, sizes
from ascendsim.guest.ops.native import Effect, NativeOp, Rule, by_rule
from ascendsim.protocol.messages import Image

_NAMESPACE = "ascendsim_npu"
# These are torch_npu's numbers for its own types.
_TYPES = {"uint8": 256, "int4": 285, "hifloat8": 290, "float8_e5m2": 291, "float8_e4m3fn": 292, "float8_e8m0fnu": 293}
_TYPES |= {"float4_e2m1fn_x2": 296, "float4_e1m2fn_x2": 297}
FORMAT = Bundle(ND=2, FRACTAL_NZ=29)  # These are CANN's numbers for two ways to store a tensor.


class _MetaKernelError(Exception):
    """An op has no meta kernel, or its meta kernel has failed. That is a gap, not a fault of the target."""


class TorchNpu:
    """This class builds our stand-ins for the ops of torch_npu, from the schemas and meta kernels in its wheel."""

    def __init__(
        self,
        image: Image,
        rules: Mapping[str, Rule],
        where_refused: Mapping[str, Rule],
        corrections: Mapping[str, Rule],
    ) -> None:
        """Read the wheel's list of ops. The three mappings hold our own rules, by the name of an op.

        `rules` are for ops that have no meta kernel. `where_refused` are tried when a meta kernel fails. `corrections`
        change the results of a meta kernel.
        """
        self._image = image
        self._rules = rules
        self._where_refused = where_refused
        self._corrections = corrections
        self._library = torch.library.Library(_NAMESPACE, "FRAGMENT")
        self._kernels: dict[str, Rule] = {}
        self._defined: set[str] = set()
        self._schemas: dict[str, list[str]] = defaultdict(list)
        listed = json.loads(Path(image.torch_npu, "ops.json").read_text())
        self._wrapped = set(listed["wrapped"])
        self._names = set(listed["names"])
        for schema in listed["schemas"]:
            name_with_overload = schema.partition("(")[0]
            name = name_with_overload.partition(".")[0]
            self._schemas[name].append(schema)

    def install(self, effects: Mapping[str, Effect]) -> None:
        """Put the ops into `torch_npu` and `torch.ops.npu`. A name that is already there stays as it is."""
        ops = {name: by_rule(f"torch_npu.{name}", rule, effects.get(name)) for name, rule in self._rules.items()}
        for name in self._schemas:
            rule_for = functools.partial(self._rule_for, name)
            parameters = functools.partial(self._parameters, name)
            ops[name] = NativeOp(f"torch_npu.{name}", rule_for, parameters, effects.get(name))
        module = importlib.import_module("torch_npu")
        for holder in (module, torch.ops.npu):
            # A library that has only imported a name has left a placeholder there.
            kept = {name: op for name, op in vars(holder).items() if not isinstance(op, Placeholder)}
            vars(holder).update(ops | kept)
        version = self._image.torch_npu_version
        vars(module).update(_TYPES, __version__=version, version=Bundle(__version__=version), _complete="npu_")
        vars(module).update(Format=FORMAT, _explain_absence=self._explain_absence)
        vars(torch.ops.npu).update(_complete="npu_", _explain_absence=self._explain_absence)
        self._load_meta_kernels()
        shaped = {name.partition(".")[0] for name in (*self._rules, *self._kernels)}
        for name, schemas in self._schemas.items():
            is_in_place = any(re.search(r"-> *(\(\)|\(?Tensor\(\w!)", each) for each in schemas)
            ops[name].has_shapes = name in shaped or "workspace" in name or is_in_place

    def _explain_absence(self, error: AttributeError) -> AttributeError:
        """Return the error for a name that we lack. If the target's own torch_npu lacks it too, that is a finding."""
        name = error.name or ""
        version = self._image.torch_npu_version
        if name in self._names or not name.startswith("npu_"):
            return error
        matches = difflib.get_close_matches(name, self._schemas, 1)
        nearest = f" The nearest op is {matches[0]}." if matches else ""
        if self._image.torch_npu_is_pinned:
            return attribution.absent(AttributeError(f"torch_npu {version} has no op {name}.{nearest}"))
        error.add_note(f"torch_npu {version} lacks it, but the target asks for a build that is not public.{nearest}")
        return error

    def _load_meta_kernels(self) -> None:
        """Run the wheel's file, and collect what it would register."""

        def collect(library: str, name: str, *options: Any) -> Callable[[Rule], Rule]:
            return lambda kernel: self._kernels.setdefault(name, kernel) if library == "npu" else kernel

        spec = importlib.util.spec_from_file_location("torch_npu_meta", Path(self._image.torch_npu, "meta.py"))
        assert spec and spec.loader
        real = torch.library.Library, torch.library.impl
        torch.library.Library = lambda namespace, *options: namespace
        torch.library.impl = collect
        importlib.import_module("torch_npu.utils._error_code").ops_error = lambda code: ""  # type: ignore[attr-defined]
        try:
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
        finally:
            torch.library.Library, torch.library.impl = real

    def _parameters(self, name: str) -> list[str]:
        return [each.name for each in torch._C.parse_schema(self._schemas[name][0]).arguments]

    def _rule_for(self, name: str, overload: str) -> Rule:
        """Return the rule of an overload. The first call defines the op in torch's dispatcher."""
        if name not in self._defined:
            self._defined.add(name)
            for text in dict.fromkeys(self._schemas[name]):
                self._library.define(text)
                kernel = functools.partial(self._run_kernel, torch._C.parse_schema(text))
                self._library.impl(text.partition("(")[0], kernel, "CompositeExplicitAutograd")
        packet = getattr(getattr(torch.ops, _NAMESPACE), name)
        op = getattr(packet, overload, None) if overload else packet
        return functools.partial(self._call, name, op)

    def _call(self, name: str, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call the op through torch's dispatcher, which checks the schema. Decide whose fault a rejected call is."""
        version = self._image.torch_npu_version
        if op is None or any(isinstance(value, Placeholder) for value in (*args, *kwargs.values())):
            unsupported(f"this form of torch_npu.{name}, in torch_npu {version}")
        if isinstance(kwargs.get("out"), list | tuple) and hasattr(op, "_schema"):  # This list stands for all outputs.
            out_names = (each.name for each in op._schema.arguments if each.is_out)
            kwargs |= zip(out_names, kwargs.pop("out"), strict=False)
        try:
            return pass_on(op, *args, **kwargs)
        except _MetaKernelError as error:
            unsupported(f"this call of torch_npu.{name}: {error}")
        except attribution.KernelInputError:
            raise
        except (RuntimeError, TypeError) as error:
            message = str(error).replace(f"{_NAMESPACE}::", "npu::")
            reason = message.partition("Declaration")[0]
            problem = " ".join(reason.split())[:400]
        if name in self._wrapped:
            unsupported(f"a call of torch_npu's own wrapper of {name} that the op's schema rejects: {problem}")
        if not self._image.torch_npu_is_pinned:
            unsupported(f"a call that torch_npu {version} rejects, but the target asks for another build: {problem}")
        raise attribution.emulated(RuntimeError(problem))

    def _run_kernel(self, schema: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Shape the results of a call that fits the schema, with our rule or with the wheel's meta kernel."""
        names = (each.name for each in schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        written = [given.get(each.name) for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        name = ".".join(filter(None, (schema.name, schema.overload_name)))
        kernel = self._rules.get(name) or self._kernels.get(name)
        if kernel is None and "workspace" in name:
            kernel = workspace
        if kernel is None and (schema.overload_name == "out" or all(each.alias_info for each in schema.returns)):
            # The op returns the arguments that it writes, so it needs no meta kernel.
            outputs = tensors_in(written)[: len(schema.returns)]
            if len(outputs) > 1:
                return tuple(outputs)
            return outputs[0] if outputs else None
        if kernel is None:
            raise _MetaKernelError("it has no meta kernel")
        contracts.check_permutations(schema.name.rpartition(":")[2], given)
        try:
            results = kernel(*args, **kwargs)
        except Exception as error:  # A meta kernel is not what runs on a device, and may reject a valid call.
            with contextlib.suppress(Exception):
                return self._where_refused[schema.name](*args, **kwargs)
            for each in schema.arguments:  # torch passes None on as an undefined tensor, which has no shape to read.
                if str(each.type) == "Tensor" and given.get(each.name) is None:
                    raise RuntimeError(
                        f"{schema.name.replace(_NAMESPACE, 'npu')}() got None for its tensor '{each.name}'"
                    ) from None
            if self._image.torch_npu_is_pinned:
                sizes.refuse_if_they_disagree(schema.name.replace(_NAMESPACE, "npu"), kernel, args, kwargs)
            raise _MetaKernelError(f"its meta kernel says: {' '.join(str(error).split())[:300]}") from None
        if correct := self._corrections.get(schema.name):
            return correct(results, **given)
        return results if schema.returns else None


def workspace(*args: Any, **kwargs: Any) -> torch.Tensor:
    """Return an empty workspace, for an op that only says how much scratch memory a kernel needs."""
    return torch.empty(0, dtype=torch.uint8, device="meta")


def present_cann(version: str) -> None:
    """Make torch and torch_npu report this version of CANN."""

    def numbers(text: str) -> list[int]:
        return [int(part) for part in text.split(".") if part.isdecimal()]

    functions = {
        "get_cann_version": lambda module="CANN": version,
        "_is_gte_cann_version": lambda wanted, module="CANN": numbers(version) >= numbers(wanted),
    }
    torch.version.cann = version
    vars(importlib.import_module("torch_npu.npu.utils")).update(_erase_stream=inert)
    for name in ("torch_npu.npu.utils", "torch_npu.utils.collect_env"):
        vars(importlib.import_module(name)).update(functions)
    vars(importlib.import_module("torch_npu.npu._backends")).update(get_soc_version=torch.npu.get_soc_version)
