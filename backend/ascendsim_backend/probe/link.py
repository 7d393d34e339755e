"""The context of a real process reports to the supervisor, and answers its questions."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import Client
from typing import Any

from ascendsim.events import Event
from ascendsim.guest.instrument.process_context import PlainProcess
from ascendsim.protocol.messages import ProcessSpec
from ascendsim_backend.messages import Reply


class ProbedProcess(PlainProcess):
    """This is the `ProcessContext` of a real process. It sends events to the supervisor, and answers its questions."""

    def __init__(self, spec: ProcessSpec, path: str, questions: Mapping[str, Callable[[], Any]]) -> None:
        self.spec, self._questions = spec, questions
        self._link, self._sending = Client(path, "AF_UNIX"), threading.RLock()
        self._send(spec.instance)
        threading.Thread(target=self._answer, name="ascendsim", daemon=True).start()

    def record(self, event: Event) -> None:
        self._send(event)

    def thread_name(self) -> str:
        return threading.current_thread().name

    def on_main_thread(self) -> bool:
        return threading.current_thread() is threading.main_thread()

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._link.send(message)

    def _answer(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._send(Reply(self._questions[self._link.recv()]()))
        os.kill(os.getpid(), signal.SIGKILL)  # The supervisor is dead, so nobody else would end this process.
