"""With `--use-replayssm`, a step that verifies drafts leaves a recurrent state as it is. RecoverSSM commits it later.

The target's own kernel plans each commit, once it knows how many drafts are accepted. The ledger follows that plan, in
place of the kernels that compute the states.
"""

import functools
import importlib
import inspect
from typing import Any

from ascendsim.guest.instrument.attribution import pass_on
from ascendsim.guest.instrument.upstream import assign_everywhere, patch
from ascendsim.guest.model.caches import NULL_BLOCK, StateCache
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu
from ascendsim.guest.npu.unwatched import unwatched
from ascendsim.guest.runners import steps

_PLAN = ("state_indices", "commit_lens", "final_state_indices", "boundary_recovery_lens", "boundary_state_indices")


def follow(ledger: Ledger) -> None:
    """Let the ledger write the states that each commit plans, if the model has such states."""
    caches = [cache for layer in ledger.layers for cache in layer.caches if isinstance(cache, StateCache)]
    caches = [cache for cache in caches if cache.is_committed]
    if not caches:
        return
    prepare = importlib.import_module("vllm_ascend.ops.triton.mamba.prepare_commit_plan").prepare_commit_plan
    signature = inspect.signature(prepare)

    def prepare_commit_plan(*args: Any, **kwargs: Any) -> None:
        pass_on(prepare, *args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        npu.queue.launch(functools.partial(_commit, ledger, caches, [given[name] for name in _PLAN]))

    assign_everywhere("prepare_commit_plan", prepare_commit_plan, within="vllm_ascend")
    state = importlib.import_module("vllm.v1.worker.gpu.model_states.recoverssm").RecoverSSMState
    patch(state, "commit_step", functools.partial(steps.within, "model"))


@unwatched
def _commit(ledger: Ledger, caches: list[StateCache], plan: list[Any]) -> None:
    """Write the planned states. The block that an entry of the plan starts from tells its request and its layers."""
    columns = [memory.values(each).tolist() for each in plan]
    entries = {
        source: ((to_boundary, boundary), (count, final))
        for source, count, final, to_boundary, boundary in zip(*columns, strict=False)
    }
    for row in ledger.rows:
        for cache in caches:
            for count, block in entries.get(cache.running_block(row), ()):
                if count and block != NULL_BLOCK:
                    cache.commit(row, block, row.done + count)
