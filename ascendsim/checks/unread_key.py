"""The check `unread-key` warns if an instance served requests, and nothing read a key of its extra config."""

import difflib
from collections import defaultdict
from collections.abc import Iterator

from ascendsim import events
from ascendsim.findings import Details, Finding


class UnreadKey(Details, check="unread-key", code="unread-key", cause=("key", "scope")):
    """The scenario sets a key in a connector's extra config, and the target never reads it."""

    key: str
    scope: str
    nearest: str | None

    def describe(self) -> str:
        text = f"nothing reads '{self.key}' in the extra config of {self.scope}"
        return f"{text}. The nearest key that the target reads is '{self.nearest}'" if self.nearest else text


class UnreadKeyCheck:
    """This check compares the keys that each extra config sets with the keys that the target looked for."""

    def __init__(self) -> None:
        self._given: list[events.KeyGiven] = []
        self._read: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._served: set[str] = set()

    def on(self, event: events.Event) -> None:
        match event:
            case events.KeyGiven():
                self._given.append(event)
            case events.KeyRead():
                self._read[event.instance, event.scope].add(event.key)
            case events.LegAnswered(instance=instance, finish="length" | "stop") if event.request >= 0:
                self._served.add(instance)
            case events.InstanceDown(instance=instance):
                self._served.discard(instance)

    def findings(self) -> Iterator[Finding]:
        for given in self._given:
            read = self._read[given.instance, given.scope]
            outer, _, parent = given.scope.rpartition(".")
            if given.instance not in self._served or given.key in read:
                continue
            if outer and parent not in self._read[given.instance, outer]:  # The unread parent key gets the warning.
                continue
            # One side's config is often pasted to the other, which has no use for some of it.
            if any(given.key in keys for (_, scope), keys in self._read.items() if scope == given.scope):
                continue
            similar = difflib.get_close_matches(given.key, sorted(read), n=1)
            details = UnreadKey(given.key, given.scope, nearest=similar[0] if similar else None)
            yield Finding.at(given.time_ns, given.instance, details, severity="warning")
