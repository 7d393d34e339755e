"""The supervisor's loop. `Service`'s public methods are what the backend may ask of it."""

import asyncio
import contextlib
import inspect
import os
import socket
import threading
import time
import traceback
from collections.abc import Coroutine
from multiprocessing.connection import Connection
from typing import Any

from ascendsim.events import GapHit, InstanceDown
from ascendsim_backend.messages import LOOPBACK, Command, Completion, Listening, Reply
from ascendsim_backend.supervisor.client import Client
from ascendsim_backend.supervisor.metaserver import Metaserver
from ascendsim_backend.supervisor.probes import Probes
from ascendsim_backend.supervisor.processes import Processes


class Service:
    """This class carries out the backend's requests inside the supervisor process."""

    def __init__(self, backend: Connection, path: str) -> None:
        self._backend, self._sending = backend, threading.Lock()
        self._processes, self._probes = Processes(self.send), Probes(path, self.send)
        self._client, self._metaserver = Client(self.send), Metaserver(self.send)
        self._ports: dict[str, int | None] = {}
        self._tasks: dict[tuple[str, int | None], asyncio.Task[None]] = {}

    def send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._backend.send(message)

    def metaserver_url(self) -> str:
        return self._metaserver.url

    def answer_call(self, call: int, status: int) -> None:
        self._metaserver.answer(call, status)

    def free_port(self, wanted: int) -> int | None:
        """Return the port if it is free, or else None. Port 0 asks for any free port."""
        with socket.socket() as handle, contextlib.suppress(OSError):
            handle.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            handle.bind((LOOPBACK, wanted))
            return int(handle.getsockname()[1])
        return None

    def start(self, command: Command) -> None:
        async def watch(port: int) -> None:
            await self._client.until_up(port, http=command.http)
            self.send(Listening(time.monotonic_ns(), command.name))

        self._ports[command.name] = command.port
        self._processes.start(command)
        if command.port:
            self._spawn(command.name, None, watch(command.port))

    def submit(self, instance: str, completion: Completion) -> None:
        self._spawn(instance, completion.number, self._client.complete(instance, self._ports[instance], completion))

    def abort(self, instance: str, request: int) -> None:
        """Close the request's connection, which is all that a client can do."""
        if task := self._tasks.get((instance, request)):
            task.cancel()

    async def end(self, name: str) -> None:
        for task in [task for key, task in self._tasks.items() if key[0] == name]:
            task.cancel()
        if await asyncio.to_thread(self._processes.end, name):
            self.send(InstanceDown(time.monotonic_ns(), name))

    async def question(self, instance: str, name: str) -> list[Any]:
        return await asyncio.to_thread(self._probes.ask, instance, name)

    async def serve(self) -> None:
        try:
            self.send(None)
            while True:
                wants_reply, name, arguments = await asyncio.to_thread(self._backend.recv)
                result = getattr(self, name)(*arguments)
                result = await result if inspect.isawaitable(result) else result
                if wants_reply:
                    self.send(Reply(result))
        except (EOFError, ConnectionError):
            pass
        except Exception:
            traceback.print_exc()
        finally:
            self._processes.end_all()
            os._exit(0)

    def _spawn(self, name: str, number: int | None, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            if self._tasks.get((name, number)) is task:
                del self._tasks[name, number]
            if not task.cancelled() and (error := task.exception()):
                self.send(GapHit(time.monotonic_ns(), name, None, f"this answer of the server's ({error!r})"))

        self._tasks[name, number] = task = asyncio.create_task(work)
        task.add_done_callback(done)


def serve(backend: Connection, path: str) -> None:
    asyncio.run(Service(backend, path).serve())
