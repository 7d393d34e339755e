"""This module is the supervisor's end of each probe's link. It passes events on, and asks the probes questions."""

import contextlib
import queue
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Listener
from typing import Any

from ascendsim_backend.messages import Reply

_ANSWER_S = 10


class Probes:
    """This class holds the supervisor's connections to the probes, of which each server process has one."""

    def __init__(self, path: str, send: Callable[[object], None]) -> None:
        self._send = send
        self._links: dict[Connection, tuple[str, queue.SimpleQueue[Any]]] = {}
        listener = Listener(path, "AF_UNIX", backlog=128)

        def accept() -> None:
            while True:
                threading.Thread(target=self._relay, args=(listener.accept(),), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()

    def ask(self, instance: str, question: str) -> list[Any]:
        """Return the answers of those processes of the instance that have one."""
        answers = []
        for link, (owner, replies) in list(self._links.items()):
            if owner == instance:
                with contextlib.suppress(OSError, queue.Empty):
                    while not replies.empty():  # to an earlier question, too late
                        replies.get()
                    link.send(question)
                    answers.append(replies.get(timeout=_ANSWER_S))
        return [answer for answer in answers if answer is not None]

    def _relay(self, link: Connection) -> None:
        replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        with contextlib.suppress(EOFError, OSError):
            self._links[link] = link.recv(), replies
            while True:
                message = link.recv()
                if isinstance(message, Reply):
                    replies.put(message.value)
                else:
                    self._send(message)
        self._links.pop(link, None)
        replies.put(None)
