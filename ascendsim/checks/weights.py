"""The check `weights` holds when each parameter is filled once, from the right slice, and no graph outlives one."""

from collections.abc import Iterable

from ascendsim import events
from ascendsim.findings import Details, Finding

_FLAWS = {
    "never-filled": "the loader never fills {}",
    "filled-twice": "the loader fills a part of {} twice",
    "wrong-place": "the loader puts the parts of {} in the wrong order",
    "not-taken": "no rank takes the checkpoint's {}",
    "wrong-slice": "the ranks take equal slices of the checkpoint's {}, or take its slices in the wrong order",
    "moved": "a captured graph is replayed with the old address of {}, which has moved",
}


class WrongWeight(Details, check="weights", code="wrong-weight", cause=("flaw", "tensor")):
    """The model does not compute with the checkpoint's weights."""

    flaw: events.WeightFlaw
    tensor: str
    process: str

    def describe(self) -> str:
        return _FLAWS[self.flaw].format(self.tensor)


class WeightsCheck:
    """This check reports the first tensor with each flaw on an instance."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Finding] = {}

    def on(self, event: events.Event) -> None:
        if isinstance(event, events.WeightWrong):
            details = WrongWeight(event.flaw, event.tensor, event.process)
            finding = Finding.at(event.time_ns, event.instance, details, event.where, event.stack)
            self._found.setdefault((event.instance, event.flaw), finding)

    def findings(self) -> Iterable[Finding]:
        return self._found.values()
