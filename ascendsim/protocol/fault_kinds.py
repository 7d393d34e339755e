"""This table says what each kind of fault does. `scenario/faults.py` has the keys that a scenario gives each kind."""

from dataclasses import dataclass
from typing import Literal

Operation = Literal["transfer", "pool-lookup", "pool-read", "pool-write", "message"]


@dataclass(frozen=True, kw_only=True)
class FaultKind:
    """A fault kind tells the driver, the checks and the fuzzer how to treat the faults that have its name."""

    counts: Operation | None = None  # The fault hits the nth of these operations.
    needs: Operation | Literal["hosts"] | None = None  # It can happen only in a cluster that has these.
    weight: int = 0  # The fuzzer draws the kind so often, compared with the others.
    looks_like: str | None = None  # To the target, the fault looks like one of this other kind.
    fails_in: Literal["handoff", "pool"] | None = None  # It makes one move of KV in this medium return an error.
    excuses_errors: bool = True  # A request that it touches may end with an error.
    changes_only_timing: bool = False  # All that it causes can also happen without a fault.
    severs: bool = False  # It can lose the message that tells a peer to free its blocks.
    may_lose_a_save: bool = True  # After it, a pool need not hold what an instance has computed.
    removes_keys: bool = False  # A pool loses what it already holds.


KINDS = {
    "abort": FaultKind(weight=14, excuses_errors=False),
    "thread-switches": FaultKind(weight=5, excuses_errors=False, changes_only_timing=True, may_lose_a_save=False),
    "slow-worker": FaultKind(weight=2, excuses_errors=False, changes_only_timing=True),
    "kill": FaultKind(weight=1, severs=True),
    "transfer-delay": FaultKind(counts="transfer", needs="transfer", weight=4, may_lose_a_save=False),
    "transfer-error": FaultKind(
        counts="transfer", needs="transfer", weight=3, fails_in="handoff", may_lose_a_save=False
    ),
    "transfer-partial": FaultKind(
        counts="transfer",
        needs="transfer",
        weight=2,
        looks_like="transfer-error",
        fails_in="handoff",
        may_lose_a_save=False,
    ),
    "store-delay": FaultKind(counts="pool-read", needs="pool-lookup", weight=3),
    "store-error": FaultKind(counts="pool-read", needs="pool-lookup", weight=2, fails_in="pool"),
    "store-evict": FaultKind(
        counts="pool-read", needs="pool-lookup", weight=1, looks_like="store-error", removes_keys=True
    ),
    "store-write-error": FaultKind(counts="pool-write", needs="pool-write", weight=1, fails_in="pool"),
    "store-write-delay": FaultKind(counts="pool-write", needs="pool-write", weight=2),
    "store-full": FaultKind(needs="pool-write", weight=1, looks_like="store-write-error"),
    "connection-reset": FaultKind(counts="message", needs="message", weight=2, severs=True),
    "partition": FaultKind(needs="hosts", weight=1, looks_like="connection-reset", severs=True, removes_keys=True),
    "preempt": FaultKind(excuses_errors=False, changes_only_timing=True, may_lose_a_save=False),
    "reload": FaultKind(excuses_errors=False, may_lose_a_save=False),
    "sleep": FaultKind(excuses_errors=False),
    "native-error": FaultKind(),
}
