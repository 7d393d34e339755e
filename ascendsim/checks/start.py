"""The check `start` holds when every instance becomes ready."""

from collections.abc import Iterator

from ascendsim import events
from ascendsim.findings import Details, Finding, Raised


class StartFailed(Raised, check="start", code="start-failed", cause=("error",)):
    """An exception has kept an instance from becoming ready."""

    last_error: str | None = None

    def describe(self) -> str:
        return f"{self.error}\nThen: {self.last_error}" if self.last_error else self.error


class StartRefused(StartFailed, check="start", code="start-refused", cause=("error",)):
    """The target rejects the configuration on purpose."""

    family = ""  # A refusal that replaces a crash is a fix.


class NeverReady(Details, check="start", code="never-ready"):
    """An instance never became ready, although it raised no exception."""

    def describe(self) -> str:
        return "the instance never became ready"


class StartCheck:
    """This check reports each instance that was launched and did not become ready, with its first exception."""

    def __init__(self) -> None:
        self._starting: dict[str, list[events.Crashed]] = {}
        self._blocked: dict[str, str] = {}
        self._down: set[str] = set()
        self._hit: set[str] = set()  # A fault has hit these as they started, so they may exit. They must not hang.
        self._cut_short = False
        self._now_ns = 0

    def on(self, event: events.Event) -> None:
        self._now_ns = event.time_ns
        match event:
            case events.InstanceLaunched(instance=instance):
                self._starting[instance] = []
                self._down.discard(instance)
            case events.InstanceReady(instance=instance):
                del self._starting[instance]
            case events.Crashed(instance=instance) if instance in self._starting:
                self._starting[instance].append(event)
            case events.FaultInjected(kind="native-error", instance=instance) if instance in self._starting:
                self._hit.add(instance)
            case events.InstanceDown(instance=instance):
                self._down.add(instance)
            case events.InstanceStopped(instance=instance) if not self._starting.get(instance):
                self._starting.pop(instance, None)
            case events.ThreadBlocked(instance=instance, where=where):
                self._blocked.setdefault(instance, where)
            case events.GapHit() | events.ThreadSpun():
                self._cut_short = True

    def findings(self) -> Iterator[Finding]:
        crashed = any(self._starting.values())  # a crash takes the instance's data-parallel partners down too
        for instance, crashes in self._starting.items():
            if instance in self._hit & self._down:
                continue
            if crashes:
                yield failed_start(instance, crashes)
            elif not self._cut_short and not (crashed and instance in self._down):
                yield Finding.at(self._now_ns, instance, NeverReady(), self._blocked.get(instance))


def failed_start(instance: str, crashes: list[events.Crashed]) -> Finding:
    """Return the finding for an instance that raised as it started. The first exception is the cause."""
    cause, last = crashes[0], crashes[-1]
    is_refusal = cause.fatal and cause.deliberate
    kind = StartRefused if is_refusal else StartFailed
    last_error = None if cause is last else last.message
    details = kind(error=cause.message, errno=cause.errno, topic=cause.topic, last_error=last_error)
    return Finding.at(cause.time_ns, instance, details, cause.where, cause.stack, refusal=is_refusal)
