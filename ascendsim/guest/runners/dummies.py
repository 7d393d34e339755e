"""An idle data-parallel rank runs one dummy batch after another. A cut run leaves most of that work out."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import torch
from vllm.distributed import parallel_state

from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.upstream import patch
from ascendsim.guest.model.following import decoder_layers
from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners import steps
from ascendsim.guest.shims.distributed import groups

_KEPT = 16  # A drafter runs several kinds of pass in each batch.
_Results = dict[torch.nn.Module, tuple[Any, list[Any]]]  # Each has an output, and the collectives that led to it.
_passes: dict[Hashable, _Results] = {}


def skip_idle_rounds(worker: Any) -> None:
    """While no rank of the group has a request to run, let only the 1st, 4th, 16th, ... dummy batch run."""
    group = groups.of(parallel_state.get_dp_group().cpu_group)
    ranks = replace(group, name=(group.name, "idle"))  # The target's own collectives must not meet these.
    idle_rounds, next_to_run = 0, 1

    def meet(*, is_idle: bool) -> None:
        nonlocal idle_rounds, next_to_run
        idle_rounds, next_to_run = (idle_rounds + 1, next_to_run) if all(ranks.exchange(is_idle)) else (0, 1)

    def execute_model(execute: Any, scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
        if scheduler_output.total_num_scheduled_tokens:
            meet(is_idle=False)
        return execute(scheduler_output, *args, **kwargs)

    def execute_dummy_batch(execute: Any) -> None:
        nonlocal next_to_run
        meet(is_idle=True)
        if idle_rounds == next_to_run:
            next_to_run *= 4
        elif idle_rounds:
            return
        execute()

    patch(worker, "execute_model", execute_model)
    patch(worker, "execute_dummy_batch", execute_dummy_batch)


def forward_once(model: torch.nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Return a recent pass's output, if its inputs and its context were the same. Its collectives are listed again.

    A pass that exchanges values with other ranks always runs, because they wait for it. Its other layers do not.
    """
    shapes = [value.shape for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
    key = model, *shapes, steps.context_fields(), steps.tokens_across_dp()
    has_exchanged = key in _passes and model not in _passes[key]
    results = _passes.setdefault(key, {})
    if len(_passes) > _KEPT:
        del _passes[next(iter(_passes))]
    with contextlib.ExitStack() as stack:
        for layer in decoder_layers(model) if has_exchanged else ():
            own = vars(layer)
            if "forward" in own:
                stack.callback(own.update, forward=own["forward"])
            else:
                stack.callback(own.pop, "forward")
            own["forward"] = functools.partial(_once, results, layer, layer.forward)
        return _once(results, model, forward, *args, **kwargs)


def _once(results: _Results, module: torch.nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if module in results:
        npu.collectives += results[module][1]
        return results[module][0]
    listed, exchanges = len(npu.collectives), groups.exchanges()
    output = pass_on(forward, *args, **kwargs)
    if exchanges == groups.exchanges():
        results[module] = output, npu.collectives[listed:]
    return output
