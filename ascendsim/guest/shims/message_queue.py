"""This module replaces vLLM's shared-memory MessageQueue, which carries RPCs between an engine core and its workers."""

import pickle
from dataclasses import dataclass
from typing import Any, Self

import torch.distributed

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.upstream import require
from ascendsim.guest.shims.stdlib.pipes import new_pipe
from ascendsim.guest.shims.stdlib.time import monotonic
from ascendsim.protocol import services


@dataclass
class Handle:
    """A handle holds what a reader in another process needs to attach to a `MessageQueue`."""

    pipes: list[int]  # one to each reader
    local_reader_ranks: list[int]
    remote_subscribe_addr: str | None = None


class MessageQueue:
    """The methods of this class are copied onto vLLM's class."""

    _handle: Handle
    _pipe: int
    _group: tuple[Any, int]
    shutting_down = False

    def __init__(self, n_reader: int, n_local_reader: int, local_reader_ranks: Any = None, *a: Any, **k: Any) -> None:
        self._handle = Handle([new_pipe() for _ in range(n_reader)], list(local_reader_ranks or range(n_reader)))
        if n_local_reader < n_reader:
            self._handle.remote_subscribe_addr = "other hosts"

    def export_handle(self) -> Handle:
        return self._handle

    @classmethod
    def create_from_handle(cls, handle: Handle, rank: int) -> Self:
        self = object.__new__(cls)
        self._pipe = handle.pipes[
            max(rank, 0) if handle.remote_subscribe_addr else handle.local_reader_ranks.index(rank)
        ]
        return self

    @classmethod
    def create_from_process_group(cls, pg: Any, *sizes: int, writer_rank: int = 0, **options: Any) -> Self:
        self = object.__new__(cls)
        self._group = pg, torch.distributed.get_process_group_ranks(pg)[writer_rank]
        if not options.get("blocking", True):  # This is the engine's own queue, to workers on several hosts.
            return cls.create_from_handle(self.broadcast_object(options["external_writer_handle"]), pg.rank())
        return self

    def broadcast_object(self, obj: Any = None) -> Any:
        objects = [obj]
        torch.distributed.broadcast_object_list(objects, src=self._group[1], group=self._group[0])
        return objects[0]

    def wait_until_ready(self) -> None:
        pass

    def enqueue(self, obj: Any, timeout: float | None = None) -> None:
        loop.post(services.Pipes.write, self._handle.pipes, loop.stamped(pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)))

    def dequeue(self, timeout: float | None = None, cancel: Any = None, indefinite: bool = False) -> Any:
        message = loop.call(services.Pipes.read, self._pipe, loop.timeout_ns(timeout))
        if message is None:
            raise emulated(TimeoutError())
        return pickle.loads(loop.received(message))

    def readable(self) -> bool:
        return loop.call(services.Pipes.readable, self._pipe)

    def spin_until_readable(self, pending: Any, deadline: float) -> None:
        if not pending:
            # Never no time at all: its callers loop until the deadline has passed.
            loop.call(
                services.Processes.poll,
                [("pipe", self._pipe, 0)],
                max(loop.timeout_ns(deadline - monotonic()) or 0, 1000),
            )

    def shutdown(self) -> None:
        self.shutting_down = True


def replace(real: type) -> None:
    require(real, "enqueue", "dequeue", "export_handle", "create_from_handle", "wait_until_ready")
    for name, value in vars(MessageQueue).items():
        if name == "__init__" or not name.startswith("__"):
            setattr(real, name, value)
