"""`check` runs wide stages with followers. A result that may be their doing is confirmed by a run without them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from ascendsim import events
from ascendsim.findings import Gap
from ascendsim.launch.capacity import lack_of_memory
from ascendsim.report.report import Report
from ascendsim.scenario.cluster import size_of
from ascendsim.scenario.schema import Scenario

# A real rank, an engine or a frontend names the line of each of these. Other findings come from all ranks together.
_OF_ONE_PROCESS = ("start", "crash", "kernel-input", "race", "address", "transport")
# With context parallelism, a real rank's step gets values that the followers do not compute. Those may cause these.
_OF_VALUES = ("crash", "kernel-input")
_CONTEXT_PARALLEL = ("prefill-context-parallel-size", "decode-context-parallel-size")


class Followers:
    """This class reads a run's events, and knows which workers were followers, and whether one had trouble."""

    def __init__(self) -> None:
        self._names: dict[str, list[str]] = defaultdict(list)
        self._misreads: set[tuple[str, str, int | None]] = set()
        self._has_failed = False

    def on(self, event: events.Event) -> None:
        match event:
            case events.FollowerStarted():
                self._names[event.instance].append(event.process)
            case events.KVMisread() if self._is_follower(event.instance, event.process):
                self._misreads.add((event.instance, event.process, event.request))
            case events.KVRecomputed():
                self._misreads.discard((event.instance, event.process, event.request))
            case events.Crashed() | events.GapHit() | events.ThreadSpun():
                self._has_failed |= self._is_follower(event.instance, event.process)

    def may_have_caused(self, report: Report, scenario: Scenario) -> bool:
        """Return whether a follower had trouble, or may have a part in one of the report's errors."""
        errors = {finding.check for finding in report.findings if finding.severity == "error"}
        sizes = (size_of(each.args.get(flag)) for each in scenario.instances.values() for flag in _CONTEXT_PARALLEL)
        certain = set(_OF_ONE_PROCESS).difference(_OF_VALUES if max(sizes) > 1 else ())
        return bool(self._names) and (self._has_failed or bool(self._misreads) or not errors.issubset(certain))

    def described(self) -> list[str]:
        return [
            f"the model runner of {_listed(list(dict.fromkeys(names)))} in {instance}. As followers, they ran the "
            "light runner, with their own connectors, ports and KV. `--set scale=full` runs every rank in full"
            for instance, names in self._names.items()
        ]

    def _is_follower(self, instance: str | None, process: str) -> bool:
        return process in self._names.get(instance or "", ())


def with_followers(scenario: Scenario, run: Callable[[Followers | None], Report]) -> Report:
    """Make a run with followers, and repeat it without them if that is needed. `run` gets their observer, or None."""
    report = run(followers := Followers())
    if not followers.may_have_caused(report, scenario):
        return replace(report, unchecked=[*report.unchecked, *followers.described()])
    if problem := lack_of_memory(scenario, followers=False):
        gap = Gap(f"a run without followers, which must confirm what a run with them has found: {problem}")
        return replace(report, verdict="unsupported", findings=[], unsupported=[gap, *report.unsupported])
    return run(None)


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{len(names)} workers ({names[0]}, {names[1]}, ..., {names[-1]})"
