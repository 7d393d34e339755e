"""This process's connection to the warden."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Client
from typing import Any, NoReturn

from ascendsim.guest import this
from ascendsim_backend.messages import Reply


def connect(path: str, questions: Mapping[str, Callable[[], Any]]) -> None:
    link, sending = Client(path, "AF_UNIX"), threading.RLock()

    def send(message: object) -> None:
        with sending, contextlib.suppress(OSError):
            link.send(message)

    def answer() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                send(Reply(questions[link.recv()]()))
        os.kill(os.getpid(), signal.SIGKILL)  # the warden is dead, so nobody else would

    send(this.spec.instance)
    this.emit = this.record = lambda kind, *fields: send(kind(time.monotonic_ns(), *fields))
    this.halt, this.thread = _halt, lambda: threading.current_thread().name
    this.on_main_thread = lambda: threading.current_thread() is threading.main_thread()
    threading.Thread(target=answer, name="ascendsim", daemon=True).start()


def _halt() -> NoReturn:
    """The warden is about to end the instance."""
    while True:
        time.sleep(60)
