"""The check `collective` holds when the ranks of each group issue the same collectives, in the same order.

On hardware, a rank that issues another collective, another size or none at all makes its whole group hang.
"""

from collections import defaultdict, deque
from collections.abc import Iterable

from ascendsim import events
from ascendsim.findings import Details, Finding

_LONGEST_STEP_NS = 120 * events.SECOND


class CollectivesDiffer(Details, check="collective", code="collectives-differ", cause=("call", "other_call")):
    """Two ranks of one group issue different collectives, or one of them issues none."""

    rank: int
    call: str
    other_rank: int
    other_call: str | None  # None says that the other rank never issued one.
    other_where: str | None
    ranks: tuple[int, ...]

    def describe(self) -> str:
        other = f"{self.other_call} at {self.other_where}" if self.other_call else "nothing more"
        calls = f"rank {self.rank} issues {self.call}, but rank {self.other_rank} issues {other}"
        return f"in the group of ranks {', '.join(map(str, self.ranks))}, {calls}. On hardware, they would hang"


Waiting = deque[tuple[events.CollectivesIssued, events.Collective]]


class CollectiveCheck:
    """This check queues the collectives of each rank, and compares them once every rank has issued one."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[int, Waiting]] = defaultdict(lambda: defaultdict(deque))
        self._findings: dict[str, Finding] = {}  # After a group's first difference, all its calls are out of step.
        self._due_ns = 0  # Every rank should have issued the collectives from before this time.
        self._interrupted = False

    def on(self, event: events.Event) -> None:
        match event:
            case events.CollectivesIssued() if not self._interrupted:
                for call in event.calls:
                    if call.group not in self._findings:
                        self._waiting[call.group][event.rank].append((event, call))
                        self._match(call)
            case events.InstanceDown() | events.Crashed(fatal=True):  # Some ranks have stopped in the middle of a step.
                if not self._interrupted:
                    self._due_ns = event.time_ns - _LONGEST_STEP_NS
                self._interrupted = True
            case events.InstanceStopped():  # It may have been in the middle of a step.
                self._forget_since(event.instance, self._due_ns)
            case events.RestReached() if not self._interrupted:
                self._due_ns = event.time_ns

    def _forget_since(self, instance: str, time_ns: int) -> None:
        for queue in (queue for queues in self._waiting.values() for queue in queues.values()):
            while queue and queue[-1][0].instance == instance and queue[-1][0].time_ns >= time_ns:
                queue.pop()

    def _match(self, last: events.Collective) -> None:
        """Compare the oldest waiting call of each rank in the group, if every rank has one."""
        queues = self._waiting[last.group]
        if all(queues[rank] for rank in last.ranks):
            oldest = [queues[rank].popleft() for rank in last.ranks]
            event, call = oldest[0]
            for other_event, other in oldest[1:]:
                if (other.op, other.size) != (call.op, call.size):
                    self._add(event, call, other_event.rank, other)

    def _add(
        self, event: events.CollectivesIssued, call: events.Collective, rank: int, other: events.Collective | None
    ) -> None:
        """Record that `rank` issued `other` in place of `call`. With None, it issued nothing."""
        details = CollectivesDiffer(
            rank=event.rank,
            call=_name(call),
            other_rank=rank,
            other_call=_name(other) if other else None,
            other_where=(other.caller or other.where) if other else None,
            ranks=call.ranks,
        )
        stack = (call.caller, call.where) if call.caller and call.where else ()
        self._findings.setdefault(call.group, Finding.at(event.time_ns, event.instance, details, call.where, stack))

    def findings(self) -> Iterable[Finding]:
        """Return the earliest finding of each instance. A call that some rank never matched is a finding too."""
        for queues in self._waiting.values():
            unmatched = [queue[0] for queue in queues.values() if queue]
            for event, call in unmatched:
                if event.time_ns < self._due_ns:
                    silent_rank = next(rank for rank in call.ranks if not queues[rank])
                    self._add(event, call, silent_rank, None)
        latest_first = sorted(self._findings.values(), key=lambda each: -each.time_s)
        earliest = {each.instance: each for each in latest_first}
        return earliest.values()


def _name(call: events.Collective) -> str:
    return f"{call.op} of {call.size.replace('torch.', '')}" if call.size else call.op
