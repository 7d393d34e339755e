"""This module writes the few kinds of event that users may rely on. docs/events.md lists them."""

import json
import zlib
from typing import Any

from ascendsim import events, history
from ascendsim.report.report import EventLog


class PublicEvents:
    """This reader keeps the public events of one run, packed."""

    def __init__(self) -> None:
        self._packer, self._packed = zlib.compressobj(1), bytearray()
        self._endpoints: dict[int, events.EndpointOpened] = {}

    def on(self, event: events.Event) -> None:
        if isinstance(event, _PUBLIC) and (fields := self._fields(event)):
            first = {
                "kind": None,
                "time_s": event.time_ns / events.SECOND,
                "instance": getattr(event, "instance", None),
            }
            self._packed += self._packer.compress(json.dumps(first | fields).encode() + b"\n")

    def result(self) -> EventLog:
        return EventLog(bytes(self._packed) + self._packer.copy().flush())

    def _fields(self, event: events.Event) -> dict[str, Any] | None:
        match event:
            case events.StepRan():
                return {"kind": "step", "requests": event.requests, "tokens": event.tokens}
            case events.LegSubmitted():
                return {"kind": "request-arrived", "request": event.request}
            case events.LegScheduled():
                return {"kind": "request-scheduled", "request": event.request, "reused_tokens": event.reused_tokens}
            case events.RequestEnded():
                ended = {"request": event.request, "outcome": event.outcome, "output_tokens": len(event.tokens)}
                return {"kind": "request-ended", **ended}
            case history.BlocksChanged() if event.change != "cached":
                changed = {"process": event.process, "request": event.request, "blocks": event.blocks}
                return {"kind": f"blocks-{event.change}", **changed}
            case events.MoveStarted(kind="transfer"):
                started = {"peer": event.peer, "pulls": event.pulls, "size_bytes": event.size_bytes}
                return {"kind": "transfer-started", **started}
            case events.MoveEnded(kind="transfer"):
                return {"kind": "transfer-ended", "ok": event.ok}
            case events.MoveStarted():
                return {"kind": "pool-call-started", "op": _op_of(event.kind), "size_bytes": event.size_bytes}
            case events.MoveEnded():
                return {"kind": "pool-call-ended", "op": _op_of(event.kind), "ok": event.ok}
            case events.EndpointOpened():
                self._endpoints[event.endpoint] = event
                return {"kind": "socket-opened", **_socket(event)}
            case events.MessageCarried():
                return {"kind": "socket-message", **_socket(self._endpoints[event.endpoint]), "sender": event.sender}
            case events.FaultInjected():
                return {"kind": "fault", "fault": event.kind}
        return None


_PUBLIC = (
    events.StepRan, events.LegSubmitted, events.LegScheduled, events.RequestEnded, history.BlocksChanged,
    events.MoveStarted, events.MoveEnded, events.EndpointOpened, events.MessageCarried, events.FaultInjected,
)  # fmt: skip


def _op_of(kind: str) -> str:
    return kind.removeprefix("pool-")


def _socket(opened: events.EndpointOpened) -> dict[str, str]:
    return {name: getattr(opened, name) for name in ("instance", "process", "type", "mode", "address")}
