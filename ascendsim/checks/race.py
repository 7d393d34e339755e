"""The check `race` holds when everything that touches the same memory is ordered, unless it only reads.

The workers keep the clocks, because an event for each launch would cost more than the run itself.
"""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.findings import Details, Finding, Severity

OF_THE_HOST = ("host-write", "host-read")  # In these kinds of race, one side is the host.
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
    """Two operations use the same memory, at least one of them writes it, and nothing orders them."""

    kind: events.RaceKind
    first: events.Touch
    second: events.Touch
    files: str
    memory: str
    missing: str
    process: str
    holds_kv: bool = False

    @property
    def may_change_kv(self) -> bool:
        return self.holds_kv or self.kind == "transfer"

    @property
    def wastes_only_drafts(self) -> bool:
        return self.missing.endswith(_ONLY_DRAFTS)

    def describe(self) -> str:
        touches = [
            f"{each.what} {'writes' if each.writes else 'reads'} it, at {each.where}"
            for each in (self.first, self.second)
        ]
        return "\n".join([f"nothing orders two uses of {self.memory} in {self.process}:", *touches, self.missing])


class RaceCheck:
    """This check reports one race for each pair of lines."""

    def __init__(self) -> None:
        self._found: dict[object, Finding] = {}

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.RaceFound):
            finding = _finding_of(event)
            self._found.setdefault((event.kind, event.first.where, event.second.where, finding.severity), finding)

    def findings(self) -> Iterable[Finding]:
        return self._found.values()


def _finding_of(race: events.RaceFound) -> Finding:
    files = " and ".join(str(touch.where).partition(":")[0] for touch in (race.first, race.second))
    unnamed = "the memory of a freed tensor" if race.kind == "freed" else "a device tensor"
    missing = _MISSING[race.kind]
    severity: Severity = "error"
    if _wastes_only_drafts(race):
        missing = f"{missing}. {_ONLY_DRAFTS}"
        severity = "warning"
    details = Race(
        kind=race.kind,
        first=race.first,
        second=race.second,
        files=files,
        memory=race.memory.name or unnamed,
        missing=missing,
        process=race.process,
        holds_kv=race.memory.holds != "other",
    )
    return Finding.at(race.time_ns, race.instance, details, race.second.where, severity=severity)


def _wastes_only_drafts(race: events.RaceFound) -> bool:
    """Return whether only the drafter's KV can be spoilt. A drafter may also write over the KV of another group."""
    is_on_kv = race.kind == "transfer" or race.memory.holds == "kv-cache"
    has_draft = race.first.is_draft or race.second.is_draft
    may_spill = race.first.writes and race.second.writes and race.groups_share_pages
    return is_on_kv and has_draft and not may_spill
