"""This module plans the faults of the network, the transfer engine and the pools."""

from collections import Counter, defaultdict

from ascendsim.events import FaultInjected, to_ns
from ascendsim.interfaces import Fault
from ascendsim.sim.world import SimProcess, World

# What `nth` counts, for each kind.
_COUNTED = {
    **dict.fromkeys(("transfer-error", "transfer-delay", "transfer-partial"), "transfer"),
    **dict.fromkeys(("store-error", "store-delay", "store-evict"), "pool-read"),
    **dict.fromkeys(("store-write-error", "store-write-delay"), "pool-write"),
    "connection-reset": "message",
}


class Faults:
    def __init__(self, world: World) -> None:
        self._world = world
        self._planned: dict[tuple[str, int], dict[str, Fault]] = defaultdict(dict)
        self._seen: Counter[str] = Counter()
        self._full_until_ns = 0
        self._cut_until_ns: dict[str, int] = defaultdict(int)

    def plan(self, fault: Fault, host: str = "") -> None:
        until_ns = self._world.now_ns + to_ns(fault.seconds)
        if fault.kind == "store-full":
            self._full_until_ns = max(self._full_until_ns, until_ns)
        elif fault.kind == "partition":
            self._cut_until_ns[host] = max(self._cut_until_ns[host], until_ns)
        else:
            counted = f"{fault.instance}/{fault.call}" if fault.call else _COUNTED[fault.kind]
            self._planned[counted, self._seen[counted] + fault.nth][fault.kind] = fault

    def draw(self, counted: str, instance: str) -> dict[str, Fault]:
        """Count one more operation of this sort, and return the faults that are due for it, by kind."""
        self._seen[counted] += 1
        due = self._planned.pop((counted, self._seen[counted]), {})
        for fault in due.values():
            self._world.emit(FaultInjected, fault.kind, instance, fault.seconds)
        return due

    def native_call(self, process: SimProcess, call: str) -> bool | None:
        """Count a native call. If it must fail, return whether it raises."""
        due = self.draw(f"/{call}", process.instance) | self.draw(f"{process.instance}/{call}", process.instance)
        return due["native-error"].raises if due else None

    @property
    def pools_are_full(self) -> bool:
        return self._world.now_ns < self._full_until_ns

    def outage_ns(self, host: str, other: str = "") -> int:
        """Return how long the host cannot reach the other one. TCP keeps what is sent meanwhile."""
        if host == other or not self._cut_until_ns:
            return 0
        return max(0, self._cut_until_ns[host] - self._world.now_ns, self._cut_until_ns[other] - self._world.now_ns)
