"""This module reads from the event log what each instance's memory holds."""

from ascendsim import events
from ascendsim.report.report import Capacity


class Capacities:
    """This class reads from the events how much each instance's KV cache holds."""

    def __init__(self) -> None:
        self._memory: dict[str, events.MemoryDivided] = {}
        self._engines: dict[str, events.CapacityComputed] = {}

    def on(self, event: events.Event) -> None:
        match event:
            case events.MemoryDivided(instance=name):
                self._memory[name] = max(self._memory.get(name, event), event, key=lambda each: each.weights_bytes)
            case events.CapacityComputed(instance=name):
                self._engines[name] = min(self._engines.get(name, event), event, key=lambda each: each.concurrency)

    def result(self) -> dict[str, Capacity]:
        found = {}
        for name in sorted(self._engines.keys() & self._memory.keys()):
            memory, length, requests = (
                self._memory[name],
                self._engines[name].max_model_len,
                self._engines[name].concurrency,
            )
            found[name] = Capacity(memory.weights_bytes, memory.kv_bytes, int(requests * length), length, requests)
        return found
