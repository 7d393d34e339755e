"""The check `race` holds when everything that touches the same memory is ordered, unless it only reads.

The workers keep the clocks, because an event for each launch would cost more than the run itself.
"""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.findings import Details, Finding

_MISSING: dict[events.RaceKind, str] = {
    "streams": "The second stream must wait for the first, with wait_stream or wait_event",
    "host-write": "The host must synchronize an event that is recorded after the copy, or write to another buffer",
    "host-read": "The host must first synchronize the copy's stream, or an event that is recorded after the copy",
    "transfer": "The second must wait for the first: for a kernel by synchronizing an event, for a transfer by its end",
    "freed": "Call record_stream on the tensor, or keep it until its own stream has waited for the other one",
    "graph-update": "The host or the update's stream must wait for the earlier replay",
}
_ONLY_DRAFTS = "The kernel is the drafter's, so only drafts can be wasted"


class Race(Details, check="race", code="race", cause=("kind", "files")):
    kind: events.RaceKind
    first: events.Touch
    second: events.Touch
    files: str
    memory: str
    missing: str
    process: str

    def describe(self) -> str:
        touches = [
            f"{each.what} {'writes' if each.writes else 'reads'} it, at {each.where}"
            for each in (self.first, self.second)
        ]
        return "\n".join([f"nothing orders two uses of {self.memory} in {self.process}:", *touches, self.missing])


class RaceCheck:
    def __init__(self) -> None:
        self._found: dict[object, Finding] = {}

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.RaceFound):
            first, second = event.first, event.second
            files = " and ".join(str(each.where).partition(":")[0] for each in (first, second))
            memory = event.memory or ("the memory of a freed tensor" if event.kind == "freed" else "a device tensor")
            # Only the drafter's KV is spoilt, unless the drafter writes over what has arrived for another group.
            may_spill = first.writes and second.writes and event.groups_share_pages
            is_on_kv = event.kind == "transfer" or event.memory.startswith("the KV cache")
            is_mild = is_on_kv and (first.is_draft or second.is_draft) and not may_spill
            missing = f"{_MISSING[event.kind]}. {_ONLY_DRAFTS}" if is_mild else _MISSING[event.kind]
            details = Race(event.kind, first, second, files, memory, missing, event.process)
            finding = Finding.at(
                event.time_ns, event.instance, details, second.where, severity="warning" if is_mild else "error"
            )
            self._found.setdefault((event.kind, first.where, second.where, is_mild), finding)

    def findings(self) -> Iterable[Finding]:
        return self._found.values()
