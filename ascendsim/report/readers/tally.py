"""This module reads the event log into the parts of a report that are not findings."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ascendsim import events
from ascendsim.findings import Finding, Gap
from ascendsim.protocol import request_ids
from ascendsim.report.report import SocketRow


class Tally:
    """A tally has a run's digest, gaps, notes, sockets and pools."""

    def __init__(self) -> None:
        self.gaps: list[Gap] = []
        self.notes: list[str] = []
        self._hash = hashlib.sha256()
        self._endpoints: dict[int, SocketRow] = {}
        self._messages: Counter[SocketRow] = Counter()
        self._instances: list[str] = []
        self._requests: Counter[str] = Counter()
        self.kv_blocks: dict[str, int] = {}
        self.pools: dict[str, list[str]] = {}
        self.logs: str | None = None

    def on(self, event: events.Event) -> None:
        self._hash.update(event.for_digest().encode())
        match event:
            case events.GapHit():
                self.gaps.append(Gap(event.what, event.instance, event.where, event.traceback))
            case events.Noted(text=text) if text not in self.notes:
                self.notes.append(text)
            case events.RealRunBegan():
                self.logs = event.logs
            case events.InstanceLaunched():
                self._instances.append(event.instance)
            case events.EndpointOpened():
                row = SocketRow(event.instance, event.process, event.type, event.mode, event.address, 0)
                self._endpoints[event.endpoint] = row
                if event.instance not in self._instances:  # A user's own program has sockets too.
                    self._instances.append(event.instance)
                self._messages[row] += 0
            case events.MessageCarried():
                self._messages[self._endpoints[event.endpoint]] += 1
            case events.InstanceReady() if event.blocks:
                self.kv_blocks[event.instance] = event.blocks
            case events.PoolJoined() if event.pool not in self.pools.setdefault(event.instance, []):
                self.pools[event.instance].append(event.pool)
            case events.ClientAnswered(instance=request_ids.PROXY, status=int()):
                self._requests[event.instance] += 1
            case events.LegSubmitted() if event.request >= 0:
                self._requests[event.instance] += 1

    def digest(self, findings: Iterable[Finding]) -> str:
        """Return a hash of the events, and of what the checks have made of them."""
        whole = self._hash.copy()
        whole.update(repr([(each.code, each.severity, each.where) for each in findings]).encode())
        return whole.hexdigest()[:16]

    def sockets(self) -> list[SocketRow]:
        """Return the rows of the socket table. A connector's pooled sockets to one address make one row."""
        rows = [
            replace(row, messages=self._requests[row.instance] if row.type == "HTTP" else count)
            for row, count in self._messages.items()
        ]
        return sorted(rows, key=lambda row: (self._instances.index(row.instance), row.type != "HTTP", row.process))
