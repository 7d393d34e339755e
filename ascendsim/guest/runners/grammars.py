"""The target's own code applies the scheduler's bitmasks to the logits. This module sees which row gets which mask.

For that call, the logits are real zeros. A row must get its own request's mask, and a row without a grammar gets none.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import has, patch, probe
from ascendsim.guest.model import choices, explanations
from ascendsim.guest.model.choices import Mask
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners.masks import Masks, drafts_in, mask_of, masks_in
from ascendsim.guest.runners.sampling import Sampling

_APPLY = "apply_grammar_bitmask"


class Grammars:
    """This class holds the masks of one step, as the scheduler has sent them and as the runner has applied them."""

    def __init__(self, runner: Any, ledger: Ledger, sampling: Sampling) -> None:
        self._runner, self._ledger, self._sampling = runner, ledger, sampling
        self._due: Masks = {}
        self._drafts: dict[str, Any] = {}
        self._is_watching = False

    def follow(self, scheduled: Any) -> None:
        self._drafts = drafts_in(scheduled)

    def expect(self, output: Any) -> None:
        samples = self._ledger.stages.index == self._ledger.stages.count - 1
        self._due = masks_in(output, self._drafts) if samples and not npu.warming_up else {}
        if self._due and not self._is_watching:
            self._is_watching = True
            self._watch()

    def _watch(self) -> None:
        modules = [module for name, module in list(sys.modules.items()) if name.startswith("vllm") and "runner" in name]
        owners = [module for module in modules if _APPLY in vars(module)]
        owners += [each for each in [probe(self._runner, "structured_outputs_worker")] if has(each, _APPLY)]
        if not owners:
            unsupported(f"structured output, in a model runner without {_APPLY}()")
        for owner in owners:
            patch(owner, _APPLY, functools.partial(self._apply, inspect.signature(getattr(owner, _APPLY))))

    def _apply(self, signature: inspect.Signature, apply: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if npu.warming_up or not self._sampling.pending:
            return apply(*args, **kwargs)
        call = signature.bind(*args, **kwargs)
        zeros = torch.zeros(call.arguments["logits"].shape, dtype=torch.float32, device=memory.CPU)
        call.arguments["logits"] = zeros if call.arguments["logits"].is_cpu else memory.adopt(zeros)
        result = apply(*call.args, **call.kwargs)
        self.settle(np.isfinite(zeros.numpy()))
        return result

    def settle(self, applied: Mask | None = None) -> None:
        """Choose the tokens of the step under the masks. Without `applied`, the sampler has begun without any."""
        due, self._due = self._due, {}
        if not (due and self._sampling.pending):
            return
        tokens = self._sampling.pending[-1]
        for index, place in enumerate(self._ledger.places()):
            if place is None or place.position + 1 < place.row.history.given:  # The scheduler drops such a token.
                continue
            own, got = mask_of(place, due), None if applied is None else applied[index]
            if own is not None:
                tokens[index] = place.choose(own[: None if got is None else len(got)])
            if flaw := _flaw(own, got):
                self._ledger.misread(place.row, explanations.wrong_input(place.row, flaw))
                tokens[index] = tokens[index] if place.is_spoilt else choices.spoilt(tokens[index], own)


def _flaw(own: Mask | None, got: Mask | None) -> str | None:
    if got is None or got.all():
        is_due = own is not None and not own[: None if got is None else len(got)].all()
        return "the logits do not get the mask of their grammar" if is_due else None
    if own is None:
        return "the logits get a grammar's mask, but the request has no grammar"
    size = min(len(own), len(got))
    return None if np.array_equal(own[:size], got[:size]) else "the logits get another mask than that of their grammar"
