"""This module plans the faults of the network, the transfer engine and the pools."""

from collections import defaultdict

from ascendsim.events import FaultInjected, to_ns
from ascendsim.interfaces import Fault
from ascendsim.protocol.fault_plan import FaultPlan
from ascendsim.sim.world import SimProcess, World


class Faults:
    """The services ask this class whether an operation must fail."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._plan = FaultPlan()
        self._cut_until_ns: dict[str, int] = defaultdict(int)

    def plan(self, fault: Fault, host: str = "") -> None:
        if fault.kind == "partition":
            self._cut_until_ns[host] = max(self._cut_until_ns[host], self._world.now_ns + to_ns(fault.seconds))
        else:
            self._plan.add(fault, self._world.now_ns)

    def draw(self, counted: str, instance: str) -> dict[str, Fault]:
        """Count one more operation of this sort, and return the faults that are due for it, by kind."""
        due = self._plan.draw(counted)
        for fault in due.values():
            self._world.emit(FaultInjected, kind=fault.kind, instance=instance, seconds=fault.seconds)
        return due

    def native_call(self, process: SimProcess, call: str) -> bool | None:
        """Count a native call. If it must fail, return whether it raises."""
        due = self.draw(f"/{call}", process.instance) | self.draw(f"{process.instance}/{call}", process.instance)
        return due["native-error"].raises if due else None

    @property
    def pools_are_full(self) -> bool:
        return bool(self._plan.lasting("store-full", self._world.now_ns))

    def outage_ns(self, host: str, other: str = "") -> int:
        """Return how long the host cannot reach the other one. TCP keeps what is sent meanwhile."""
        if host == other or not self._cut_until_ns:
            return 0
        return max(0, self._cut_until_ns[host] - self._world.now_ns, self._cut_until_ns[other] - self._world.now_ns)
