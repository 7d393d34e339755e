"""The past keeps a run's latest events that a story may need. Its size is bounded, however long the run is."""

from collections import defaultdict, deque

from ascendsim import events, history

_ROOM = 2_000_000  # An event takes `_EVENT_SIZE` of this, and a move takes one more for each of its numbers.
_EVENT_SIZE = 50
_MOST_KEPT = 8
_TOLD = (
    history.BlocksChanged, history.PromptScheduled, history.Decided, history.MemoryMoved, history.StillWaits,
    events.FaultInjected, events.ErrorLogged, events.MoveEnded, events.LegSubmitted, events.RequestEnded,
    events.KVMisread,
)  # fmt: skip

Process = tuple[str, str]  # This is an instance, and one of its processes.


class Past:
    """This class reads events as they come. It keeps the past as it was when a request got wrong tokens."""

    def __init__(self) -> None:
        self.events: deque[events.Event] = deque()
        self.before_wrong: dict[int, list[events.Event]] = {}  # by request
        self.holders: dict[str, list[history.BlocksChanged]] = {}  # These still held blocks of an instance at rest.
        self.tensors: dict[Process, tuple[history.CacheTensor, ...]] = {}
        self.ports: dict[int, Process] = {}
        self.registered: dict[Process, history.MemoryRegistered] = {}
        self._held: dict[tuple[str, str, int], list[history.BlocksChanged]] = defaultdict(list)
        self._has_misread: set[int | None] = set()
        self._size = 0

    def on(self, event: events.Event) -> None:
        if isinstance(event, _TOLD):
            self._keep(event)
        elif isinstance(event, events.TokensCompared):
            is_wrong = event.tokens != event.expected or event.request in self._has_misread
            if is_wrong and self._has_room_for(event):
                self.before_wrong[event.request] = list(self.events)
        elif isinstance(event, events.BlocksCounted) and event.blocks:
            own = (each for (instance, _, _), held in self._held.items() if instance == event.instance for each in held)
            self.holders[event.instance] = [each for each in own if each.request is not None and each.request >= 0]
        elif isinstance(event, history.CachesPlaced):
            self.tensors[event.instance, event.process] = event.tensors
        elif isinstance(event, history.MemoryRegistered):
            self.registered.setdefault((event.instance, event.process), event)
        elif isinstance(event, history.EngineOpened):
            self.ports[event.port] = event.instance, event.process
        elif isinstance(event, events.InstanceDown):
            for key in [key for key in self._held if key[0] == event.instance]:
                del self._held[key]

    def _has_room_for(self, compared: events.TokensCompared) -> bool:
        """A misread alone may be harmless, so those get only half of the room."""
        return len(self.before_wrong) < _MOST_KEPT * (1 + (compared.tokens != compared.expected))

    def _keep(self, event: events.Event) -> None:
        self.events.append(event)
        self._size += _size_of(event)
        while self._size > _ROOM:
            self._size -= _size_of(self.events.popleft())
        if isinstance(event, events.KVMisread):
            self._has_misread.add(event.request)
        elif isinstance(event, history.BlocksChanged) and event.change != "cached":
            self._count(event)

    def _count(self, changed: history.BlocksChanged) -> None:
        for block in changed.blocks:
            key = changed.instance, changed.process, block
            if changed.change != "freed":
                self._held[key].append(changed)
            elif len(held := self._held.get(key, [])) > 1:
                held.remove(next((each for each in held if each.request == changed.request), held[0]))
            else:
                self._held.pop(key, None)

    def block_at(self, process: Process, address: int) -> int | None:
        """Return the scheduler's block that has this address of a worker."""
        tensors = (each for each in self.tensors.get(process, ()) if 0 <= address - each.address < each.size_bytes)
        tensor = min(tensors, default=None)
        return None if tensor is None else (address - tensor.address) // tensor.block_bytes


def _size_of(event: events.Event) -> int:
    return _EVENT_SIZE + (len(event.own) if isinstance(event, history.MemoryMoved) else 0)
