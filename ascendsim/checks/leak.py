"""The check `leak` holds when at rest every KV block is free again.

Blocks that only a long time-out frees are a finding too, unless the party that would have freed them was cut off.
"""

from collections import defaultdict
from collections.abc import Iterator

from ascendsim import events
from ascendsim.findings import Details, Finding

_LONG_NS = 10 * events.SECOND


class BlocksHeld(Details, check="leak", code="blocks-held"):
    """An instance still holds KV blocks long after the last request has ended."""

    blocks: int
    seconds: int

    def describe(self) -> str:
        return f"{self.blocks} KV blocks are still held {self.seconds} s after the last request ended"


class BlocksTimedOut(Details, check="leak", code="blocks-timed-out"):
    """An instance freed its last KV blocks so late that only a time-out can have done it."""

    blocks: int
    seconds: int

    def describe(self) -> str:
        return f"{self.blocks} KV blocks were freed only by a time-out, over {self.seconds} s after the last request"


class LeakCheck:
    """This check reads the block counts that the driver takes once the cluster is at rest."""

    def __init__(self) -> None:
        self._rest_ns = 0
        self._rests_ns: dict[str, int] = {}  # An instance's counts belong to this rest.
        self._counts: dict[str, list[events.BlocksCounted]] = defaultdict(list)
        self._cut_off: set[str] = set()
        self._crashed = False
        self._cut_short = False  # The run has ended early, so requests may still hold blocks.

    def on(self, event: events.Event) -> None:
        match event:
            case events.RestReached():
                self._rest_ns = event.time_ns
            case events.BlocksCounted(instance=instance):
                self._rests_ns[instance] = self._rest_ns
                self._counts[instance].append(event)
            case events.InstanceDown(instance=instance):
                self._counts.pop(instance, None)
            case events.HandoffCut(instance=instance):
                self._cut_off.add(instance)
            case events.Crashed(fatal=True):
                self._crashed = True
            case events.GapHit() | events.ThreadSpun() | events.RequestEnded(outcome="stuck"):
                self._cut_short = True

    def findings(self) -> Iterator[Finding]:
        if self._cut_short:
            return
        for instance, counts in self._counts.items():
            rest_ns = self._rests_ns[instance]
            late = [count for count in counts if count.blocks and count.time_ns - rest_ns >= _LONG_NS]
            if not late:
                continue
            held_s = (late[-1].time_ns - rest_ns) // events.SECOND
            if counts[-1].blocks:
                yield Finding.at(rest_ns, instance, BlocksHeld(late[-1].blocks, held_s))
            elif instance not in self._cut_off and not self._crashed:
                yield Finding.at(rest_ns, instance, BlocksTimedOut(late[0].blocks, held_s))
