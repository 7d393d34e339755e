"""A fault plan says which transfer, pool call or message goes wrong. The simulator and the real backends share it."""

from collections import Counter, defaultdict

from ascendsim.events import to_ns
from ascendsim.interfaces import Fault
from ascendsim.protocol.fault_kinds import KINDS


class FaultPlan:
    """A fault plan counts operations, and knows which of them must go wrong."""

    def __init__(self) -> None:
        self._planned: dict[tuple[str, int], dict[str, Fault]] = defaultdict(dict)
        self._seen: Counter[str] = Counter()
        self._lasting: list[tuple[Fault, int]] = []

    def add(self, fault: Fault, now_ns: int) -> None:
        if fault.kind == "preempt":
            self._add_counted(f"step/{fault.instance}", 1, fault)
        elif fault.call:
            self._add_counted(f"{fault.instance}/{fault.call}", fault.nth, fault)
        elif counted := KINDS[fault.kind].counts:
            self._add_counted(counted, fault.nth, fault)
        else:
            self._lasting.append((fault, now_ns + to_ns(fault.seconds)))

    def _add_counted(self, counted: str, nth: int, fault: Fault) -> None:
        self._planned[counted, self._seen[counted] + nth][fault.kind] = fault

    def draw(self, counted: str) -> dict[str, Fault]:
        """Count one more operation of this sort, and return the faults that are due for it, by kind."""
        self._seen[counted] += 1
        return self._planned.pop((counted, self._seen[counted]), {})

    def lasting(self, kind: str, now_ns: int) -> list[Fault]:
        """Return the faults of this kind that have begun and are not over."""
        return [fault for fault, until_ns in self._lasting if fault.kind == kind and now_ns < until_ns]
