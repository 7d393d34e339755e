"""The check `crash` holds when no process or thread dies of an exception.

If an instance never becomes ready, the check `start` reports its exception instead.
A headless node has no port, so it counts as ready at once. If it ends while others start, that is a failed start too.
"""

from collections.abc import Iterator

from ascendsim import events
from ascendsim.checks.check import FirstOfEach
from ascendsim.checks.start import failed_start
from ascendsim.findings import Finding, Raised


class InstanceCrashed(Raised, check="crash", code="instance-crashed", cause=("error",)):
    """An exception has ended an instance that was ready."""

    def describe(self) -> str:
        return self.error


class ThreadDied(Raised, check="crash", code="thread-died", cause=("error",)):
    """An exception has ended one thread, and its instance kept running."""

    thread: str = ""

    def describe(self) -> str:
        return f"{self.error} (thread {self.thread} died)"


class CrashCheck:
    """This check reports the exceptions that ended a thread or a process of an instance that became ready."""

    def __init__(self) -> None:
        self._ready: set[str] = set()
        self._starting: set[str] = set()
        self._headless: set[str] = set()
        self._crashes = FirstOfEach()
        self._early: dict[str, list[events.Crashed]] = {}  # These are of headless nodes, while others start.

    def on(self, event: events.Event) -> None:
        match event:
            case events.InstanceReady(instance=instance):
                self._ready.add(instance)
                self._starting.discard(instance)
            case events.InstanceLaunched(instance=instance):
                self._ready.discard(instance)
                self._starting.add(instance)
                self._headless |= {instance} if event.is_headless else set()
            case events.Crashed(instance=instance) if event.fatal and self._starting and instance in self._headless:
                self._early.setdefault(instance, []).append(event)
            case events.Crashed() if event.topic != "kernel-input":  # That has a check of its own.
                details: Raised
                if event.fatal:
                    details = InstanceCrashed(error=event.message, errno=event.errno, topic=event.topic)
                else:
                    details = ThreadDied(error=event.message, errno=event.errno, topic=event.topic, thread=event.thread)
                self._crashes.add(Finding.at(event.time_ns, event.instance, details, event.where, event.stack))

    def findings(self) -> Iterator[Finding]:
        early = (failed_start(instance, crashes) for instance, crashes in self._early.items())
        return (finding for finding in (*early, *self._crashes) if finding.instance in self._ready)
