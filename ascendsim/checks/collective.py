"""The check `collective` holds when the ranks of each group issue the same collectives, in the same order.

On hardware, a rank that issues another collective, another size or none at all makes its whole group hang.
"""

from collections import defaultdict, deque
from collections.abc import Iterable

from ascendsim import events
from ascendsim.findings import Details, Finding

_LONGEST_STEP_NS = 120 * events.SECOND


class CollectivesDiffer(Details, check="collective", code="collectives-differ", cause=("call", "other_call")):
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
                self._due_ns = self._due_ns if self._interrupted else event.time_ns - _LONGEST_STEP_NS
                self._interrupted = True
            case events.RestReached() if not self._interrupted:
                self._due_ns = event.time_ns

    def _match(self, last: events.Collective) -> None:
        queues = self._waiting[last.group]
        if all(queues[rank] for rank in last.ranks):
            (event, call), *others = (queues[rank].popleft() for rank in last.ranks)
            for other_event, other in others:
                if (other.op, other.size) != (call.op, call.size):
                    self._add(event, call, other_event.rank, other)

    def _add(
        self, event: events.CollectivesIssued, call: events.Collective, rank: int, other: events.Collective | None
    ) -> None:
        details = CollectivesDiffer(
            event.rank, _name(call), rank, other and _name(other), other and other.where, call.ranks
        )
        self._findings.setdefault(call.group, Finding.at(event.time_ns, event.instance, details, call.where))

    def findings(self) -> Iterable[Finding]:
        for queues in self._waiting.values():
            for event, call in (queue[0] for queue in list(queues.values()) if queue):
                if event.time_ns < self._due_ns:
                    self._add(event, call, next(rank for rank in call.ranks if not queues[rank]), None)
        first_of_each = {each.instance: each for each in sorted(self._findings.values(), key=lambda each: -each.time_s)}
        return first_of_each.values()


def _name(call: events.Collective) -> str:
    return f"{call.op} of {call.size.replace('torch.', '')}" if call.size else call.op
