"""A pass says nothing about what the run never tried. This module names those instances and checks."""

from collections.abc import Iterable, Iterator

from ascendsim import events
from ascendsim.checks.check import Check
from ascendsim.checks.no_reuse import NoReuseCheck

# A check has nothing to look at in a run without this event.
_MATERIAL: dict[str, type[events.Event]] = {
    "hang": events.RequestArrived,
    "request-error": events.RequestArrived,
    "leak": events.BlocksCounted,
    "wrong-kv": events.TokensCompared,
    "collective": events.CollectivesIssued,
    "race": events.RacesWatched,
    "weights": events.WeightsChecked,
}


class Unchecked:
    """This class finds the instances that served no request, and the checks that had nothing to look at."""

    def __init__(self) -> None:
        self._seen: set[type[events.Event]] = set()
        self._launched: dict[str, bool] = {}  # This says whether each instance is headless.
        self._served: set[str] = set()

    def on(self, event: events.Event) -> None:
        match event:
            case events.InstanceLaunched(instance=instance):
                self._launched[instance] = event.is_headless
            case events.LegScheduled() | events.LegAnswered() | events.ClientAnswered() if event.request >= 0:
                self._served.add(event.instance)
            case events.CollectivesIssued(instance=instance) if self._launched.get(instance) and self._served:
                self._served.add(instance)  # It holds some ranks of another instance's group.
        if (getattr(event, "request", None) or 0) >= 0:  # Settling requests do not count.
            self._seen.add(type(event))

    def items(self, checks: Iterable[Check]) -> Iterator[str]:
        """Yield the lines of the report's "Not checked" list."""
        if idle := [name for name in self._launched if name not in self._served]:
            yield f"the instances that served no request: {', '.join(idle)}"
        [reuse] = (check for check in checks if isinstance(check, NoReuseCheck))
        blind = [name for name, kind in _MATERIAL.items() if kind not in self._seen]
        if not reuse.judged:
            blind.append("no-reuse")
        elif loaders := [name for name in reuse.loaders if name not in reuse.judged]:
            blind.append(f"no-reuse on {' and '.join(loaders)}")
        if blind:
            yield f"the checks that had nothing to look at: {', '.join(blind)}"
