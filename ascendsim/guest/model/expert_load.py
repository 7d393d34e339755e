"""No kernel counts each expert's tokens here. This module makes up an uneven load, so that EPLB moves experts."""

import itertools
from collections.abc import Callable
from typing import Any

from ascendsim.guest.instrument import import_hooks
from ascendsim.guest.instrument.upstream import patch
from ascendsim.guest.npu import memory

_HOT_TOKENS = 100  # Each other expert gets one token.
_STEPS = 16  # After so many steps, the next expert is hot.


def install() -> None:
    steps = itertools.count()

    def step(original: Callable[..., None], state: Any, *args: Any, **kwargs: Any) -> None:
        hot = next(steps) // _STEPS
        for each in state.model_states.values():
            load = memory.values(each.expert_load_pass)
            load[...] = 1
            load[..., hot % load.shape[-1]] = _HOT_TOKENS
        original(state, *args, **kwargs)

    import_hooks.after("vllm.distributed.eplb.eplb_state", lambda module: patch(module.EplbState, "step", step))
