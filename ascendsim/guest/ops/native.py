"""A native op computes nothing here. It only gives results of the right shapes.

A *rule* finds those shapes: it takes the call's arguments as meta tensors, and returns meta tensors.
An *effect* does to the stamps in a KV cache what the real op does to KV. Only a few ops have one.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ascendsim.guest.instrument import attribution
from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.npu import memory, rotary
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.memory import Layout
from ascendsim.guest.npu.operands import map_over, signature, tensors_in
from ascendsim.guest.npu.races import accesses
from ascendsim.guest.npu.unwatched import unwatched
from ascendsim.guest.ops import contracts, lengths, sizes
from ascendsim.guest.shims.distributed import issued

Rule = Callable[..., Any]
Effect = Callable[..., bool]  # It does what the op does to KV. It returns False for a call that it does not follow.
_MOST_LAYOUTS = 4096


class _Operand(NamedTuple):
    """This stands for a result that is one of the op's input tensors. `number` is its place among them."""

    number: int


class NativeOp:
    """This callable stands in for one native op. As in `torch.ops`, each attribute of it is an overload."""

    def __init__(
        self, path: str, rule_for: Callable[[str], Rule], parameters: Callable[[], list[str]], effect: Effect | None
    ) -> None:
        """`rule_for` gives the rule of an overload, and `parameters` the names. Both wait for the op's first call."""
        self._parameters = functools.cache(parameters)
        self._path = path
        self._rule_for = rule_for
        self._effect = effect
        self._overload = ""
        self.has_shapes = True
        self.__name__ = path.rpartition(".")[2]
        self._layouts: dict[Any, Any] = {}

    def __getattr__(self, overload: str) -> "NativeOp":
        if overload.startswith("_") or self._overload:
            raise AttributeError(overload)
        made = NativeOp(self._path, self._rule_for, self._parameters, self._effect)
        made._overload = overload
        setattr(self, overload, made)
        return made

    @unwatched
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        this_process().note_progress()
        tensors = tensors_in((*args, *kwargs.values()))
        if tensors and all(tensor.is_meta for tensor in tensors):  # The caller asks only for the shapes.
            return pass_on(self._rule_for(self._overload), *args, **kwargs)

        npu.has_made_up_values = True

        # The rule runs only once for each form of call.
        key = signature(args), signature(tuple(kwargs.items()))
        if key not in self._layouts:
            if len(self._layouts) > _MOST_LAYOUTS:
                self._layouts.clear()
            self._layouts[key] = self._shape(args, kwargs, tensors)

        named = dict(zip(self._parameters(), args, strict=False)) | kwargs
        contracts.refuse_if_broken(self.__name__, named)

        # Show the launch to all that watch: collectives, sequence lengths, rotary positions and the race detector.
        issued.note_native_op(self.__name__, (*args, *kwargs.values()))
        lengths.watch(self.__name__, named)
        rotary.follow(tensors)
        launched = accesses.launch(self.__name__, tensors)

        caches = list(filter(memory.is_cache, tensors))
        if caches:
            memory.note_cache_use(caches, may_write=not contracts.only_reads(self.__name__, named))
        is_followed = self._effect and self._effect(*args, **kwargs)
        if not is_followed:
            if any(map(memory.holds_kv, tensors)):
                unsupported(f"the op {self.__name__} on KV")
            memory.note_cache_op(tensors)
            if caches and npu.scope != "runner":
                unnamed = args[len(self._parameters()) :]
                npu.on_cache_kernel(self.__name__, named | dict(enumerate(unnamed)))
            npu.timeline.count("device_ops", self.__name__)

        def tensor_for(result: Layout | _Operand) -> torch.Tensor:
            if isinstance(result, _Operand):
                return tensors[result.number]
            # An op that writes into a cache returns that cache, where its meta kernel makes a new tensor.
            for cache in caches:
                if cache.shape == result.shape and cache.dtype == result.dtype:
                    return cache
            return memory.allocate(result, computed=True)

        results = map_over(tensor_for, self._layouts[key], Layout | _Operand)
        accesses.made(launched, tensors_in([results]))
        if "gating_top_k" in self.__name__:
            return _with_chosen_experts(results, tensors[0])
        return results

    def _shape(self, args: Any, kwargs: dict[str, Any], tensors: list[torch.Tensor]) -> Any:
        """Run the rule on meta tensors. Return its results, with a `Layout` or an `_Operand` for each tensor."""
        metas = {id(tensor): _for_rule(tensor) for tensor in tensors}
        numbers = {id(metas[id(tensor)]): number for number, tensor in enumerate(tensors)}

        def meta_of(tensor: torch.Tensor) -> torch.Tensor:
            return metas[id(tensor)]

        def describe(result: torch.Tensor) -> Layout | _Operand:
            if id(result) in numbers:
                return _Operand(numbers[id(result)])
            return Layout.of(result)

        args = map_over(meta_of, args)
        kwargs = map_over(meta_of, kwargs)
        results = pass_on(self._rule_for(self._overload), *args, **kwargs)
        return map_over(describe, results)


def _for_rule(tensor: torch.Tensor) -> torch.Tensor:
    """Return a meta tensor. Lengths keep their values, because an op may take a tensor as a number or a list."""
    if tensor.dtype in (torch.int32, torch.int64):
        most_dimensions = 1 if tensor.is_cpu else 0  # Only a tensor on the host can stand for a list.
        if tensor.dim() <= most_dimensions:
            return memory.host(tensor).clone()
    return memory.meta(tensor)


def _with_chosen_experts(results: Any, scores: torch.Tensor) -> Any:
    """Spread the tokens evenly over the experts. The host counts them, and sizes its all-to-all by the counts."""
    weights, chosen, *others = results
    counting = torch.arange(chosen.numel(), dtype=chosen.dtype, device=memory.CPU)
    spread = counting.view(chosen.shape) % scores.shape[-1]
    return weights, memory.adopt(spread, made_up=True), *others


def _parameters_of(rule: Rule) -> list[str]:
    """Return the names of the rule's positional parameters."""
    parameters = inspect.signature(rule).parameters.values()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def by_rule(path: str, rule: Rule, effect: Effect | None = None, *, is_guess: bool = False) -> NativeOp:
    """Return an op that has a rule of ours. If that rule fails, the fault is ours, unless the operands disagree."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            return rule(*args, **kwargs)
        except Exception as error:
            if not is_guess:
                sizes.refuse_if_they_disagree(path, rule, args, kwargs)
            unsupported(f"this call of {path} ({type(error).__name__}: {error})")

    return NativeOp(path, lambda overload: checked, functools.partial(_parameters_of, rule), effect)


def by_guess(path: str, rule: Rule) -> NativeOp:
    """Return an op whose maker has published no shapes. If its callers then reject a result, the fault may be ours."""

    @functools.wraps(rule)
    def guessing(*args: Any, **kwargs: Any) -> Any:
        attribution.mark_callers_got_guessed_shape(path)
        return rule(*args, **kwargs)

    op = by_rule(path, guessing, is_guess=True)
    vars(op).update(__doc__=rule.__doc__, __signature__=inspect.signature(rule))
    return op
