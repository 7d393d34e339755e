"""This module gives a LoRA adapter without files the target's own dummy weights, and sees which one each token gets."""

import functools
import importlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from ascendsim.events import MadeUpUsed
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import has, patch
from ascendsim.guest.model.rows import Row
from ascendsim.guest.npu import memory

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")


@functools.cache
def stand_in_for_files() -> None:
    patch(importlib.import_module("vllm.lora.worker_manager").WorkerLoRAManager, "_load_adapter", _load_adapter)


def _load_adapter(load: Any, manager: Any, request: Any) -> Any:
    has_files = any(os.path.isfile(os.path.join(request.lora_path, name)) for name in _WEIGHTS)
    if has_files or type(request).__name__ != "LoRARequest":  # Another kind of request brings its own tensors.
        return load(manager, request)
    if run_spec().program:
        loop.record(MadeUpUsed(loop.now_ns, "lacked", f"the files of the LoRA adapter {request.lora_name}"))
    return manager._adapter_manager.create_dummy_lora(
        request.lora_int_id, min(8, manager.lora_config.max_lora_rank), embedding_modules=manager.embedding_modules
    )


def flaws(runner: Any, rows: Sequence[Row]) -> Iterator[tuple[Row, str]]:
    """Yield the rows whose tokens the LoRA kernels give another adapter than their request names."""
    if not any(row.history.adapter_id for row in rows):
        return
    ids = dict(enumerate(runner.lora_manager._adapter_manager.lora_index_to_id))
    slots = memory.values(_last_layer(runner.get_model()).punica_wrapper.token_lora_indices)
    for row in rows:
        given = {ids.get(slot) or 0 for slot in slots[row.first : row.first + row.length - row.done]}
        if wrong := given - {row.history.adapter_id}:
            yield row, f"the LoRA kernels get adapter {wrong.pop() or None}, and not {row.history.adapter_id or None}"


@functools.cache
def _last_layer(model: Any) -> Any:
    """Return a LoRA layer of the language model. An image encoder has a mapping of its own."""
    return [layer for name, layer in model.named_modules() if has(layer, "punica_wrapper") and ".layers." in name][-1]
