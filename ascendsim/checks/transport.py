"""The check `transport` holds a deployment against the limits of Mooncake's transport for Ascend.

A limit is an error where it is known to stop transfers. It is a warning where only HIXL's docs state it.
"""

from collections.abc import Iterable

from ascendsim.events import Event, FabricMemoryRefused, PoolReachedOverHCCS, RegisteredPastLimit
from ascendsim.findings import Details, Finding, Severity


class TooMuchRegistered(Details, check="transport", code="too-much-registered"):
    """A worker registers more device memory with Mooncake than HIXL's docs allow."""

    registered_bytes: int
    limit_bytes: int

    def describe(self) -> str:
        return (
            f"a worker registers {self.registered_bytes / 2**30:.1f} GiB of device memory with Mooncake. HIXL's docs "
            f"allow {self.limit_bytes >> 30} GB on this device, so the start or the first transfer may fail"
        )


class PoolOverHCCS(Details, check="transport", code="pool-over-hccs"):
    """A worker reaches the pool's host memory in another process, and only HCCS connects the two."""

    owner: str  # This instance lends the memory.
    refused: bool

    def describe(self) -> str:
        way = f"a worker reaches the pool's host memory in another process, of {self.owner}, over HCCS"
        if self.refused:
            return f"{way}. On A2 that moves only device memory, so it fails without HCCL_INTRA_ROCE_ENABLE=1"
        return f"{way}. On A3 that may fail without ASCEND_ENABLE_USE_FABRIC_MEM=1 or HCCL_INTRA_ROCE_ENABLE=1"


class NoFabricMemory(Details, check="transport", code="no-fabric-memory"):
    """A store asks for fabric memory, which its device does not have."""

    value: str

    def describe(self) -> str:
        return (
            f"ASCEND_ENABLE_USE_FABRIC_MEM is '{self.value}', and any value makes a store with its own engine use "
            "fabric memory. A2 has none, so the store does not start"
        )


class TransportCheck:
    """This check reports each limit of the transport that an instance breaks, once for each instance."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Finding] = {}

    def on(self, event: Event) -> None:
        details: Details
        severity: Severity
        match event:
            case RegisteredPastLimit():  # The last one has the whole sum.
                details = TooMuchRegistered(event.registered_bytes, event.limit_bytes)
                severity = "warning"
            case PoolReachedOverHCCS():
                details = PoolOverHCCS(event.owner, event.refused)
                severity = "error" if event.refused else "warning"
            case FabricMemoryRefused():
                details = NoFabricMemory(event.value)
                severity = "error"
            case _:
                return
        finding = Finding.at(event.time_ns, event.instance, details, severity=severity)
        self._found[event.instance, details.code] = finding

    def findings(self) -> Iterable[Finding]:
        return self._found.values()
