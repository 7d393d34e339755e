"""A captured graph keeps the addresses of its tensors. This module finds one whose tensor has been replaced."""

import functools
from typing import Any

import torch

from ascendsim.events import WeightWrong
from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import this_process
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.operands import tensors_in
from ascendsim.guest.torch_backend import streams


class Moves:
    """This class compares the model's tensors before and after the calls that may change its weights."""

    def __init__(self, worker: Any) -> None:
        self._worker = worker
        self._before: dict[str, int] | None = None

    def before_call(self, name: str) -> None:
        if name == "execute_model" and self._before is not None:
            self._compare(self._before)
            self._before = None
        elif self._before is None and streams.graphs and any(word in name for word in ("weight", "sleep", "wake")):
            self._before = self._addresses()

    def _addresses(self) -> dict[str, int]:
        """Return where each tensor of the model lies. An attention backend keeps copies of its own, in `impl`."""
        found = {}
        for prefix, module in self._worker.model_runner.get_model().named_modules():
            own = vars(module) | module._parameters | module._buffers
            for name, value in (own | getattr(own.get("impl"), "__dict__", {})).items():
                for tensor in tensors_in([value])[:1] if isinstance(value, torch.Tensor | list | tuple) else ():
                    if (store := memory.backing(tensor)) and store.nbytes:
                        found[f"{prefix}.{name}"] = store.address
        return found

    def _compare(self, before: dict[str, int]) -> None:
        now = self._addresses()
        for name, address in reversed(before.items()):
            for graph in streams.graphs if now.get(name, address) != address else ():
                if address in graph.addresses:
                    graph.on_replay = functools.partial(_report, name)


def _report(name: str) -> None:
    spec = this_process().spec
    loop.record(WeightWrong(loop.now_ns, spec.instance, spec.name, "moved", name, None))
