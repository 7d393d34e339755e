"""The context of a simulated process waits and reports through the event loop."""

from ascendsim.events import EventKind, Fields
from ascendsim.guest.eventloop import loop, watchdog
from ascendsim.protocol.messages import ProcessSpec


class SimulatedProcess:
    """This is the `ProcessContext` of the simulator."""

    spec: ProcessSpec  # A fork server has none. Each of its forks gets one when it starts.

    record = staticmethod(loop.record)
    halt = staticmethod(loop.park)
    on_main_thread = staticmethod(loop.on_main_thread)
    thread_state = staticmethod(loop.thread_state)
    sleep_ns = staticmethod(loop.sleep_ns)
    on_thread_switch = staticmethod(loop.on_thread_switch)
    note_progress = staticmethod(watchdog.note_progress)

    def emit(self, kind: EventKind[Fields], /, *fields: Fields.args, **named: Fields.kwargs) -> None:
        loop.emit(kind, *fields, **named)

    def thread_name(self) -> str | None:
        thread = loop.current()
        return None if thread is None else thread.name

    def now_ns(self) -> int:
        return loop.now_ns

    def wait_queue(self) -> loop.WaitQueue:
        return loop.WaitQueue()
