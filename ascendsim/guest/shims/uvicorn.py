"""The virtual uvicorn plays an ASGI app's lifespan, and calls the app for each connection."""

import asyncio
import errno
import importlib
import os
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import attribution, imports, locations
from ascendsim.guest.instrument.unsupported import Bundle, unsupported
from ascendsim.guest.shims import connections
from ascendsim.guest.shims.stdlib import asyncio as virtual_asyncio
from ascendsim.protocol import services
from ascendsim.protocol.commands import Delivery
from ascendsim.protocol.messages import Errno, HttpRequest

_ASGI = {"version": "3.0", "spec_version": "2.3"}  # With uvicorn's version, Starlette watches for a disconnect.
_on_listening: list[Callable[[], None]] = []


def when_listening(callback: Callable[[], None]) -> None:
    _on_listening.append(callback)


class Config(Bundle):
    """This stands in for `uvicorn.Config`. It holds the app and the server's options."""

    app: Any
    factory: bool

    def __init__(self, app: Any, **options: Any) -> None:
        defaults = {"app": app, "host": "127.0.0.1", "port": 8000, "factory": False, "workers": None, "ssl": None}
        super().__init__(**(defaults | options))

    def load(self) -> None:
        if (self.workers or 1) > 1:
            unsupported("an HTTP server with several worker processes")
        if isinstance(self.app, str):
            module, _, name = self.app.partition(":")
            self.app = getattr(importlib.import_module(module), name)
        if self.factory:
            self.app, self.factory = self.app(), False


class Server:
    """This stands in for `uvicorn.Server`. It serves an ASGI app on the simulated network."""

    def __init__(self, config: Config) -> None:
        self.config, self.started = config, False
        self._exit: Future[None] = imports.virtual("concurrent.futures").Future()
        self._state: dict[str, Any] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def should_exit(self) -> bool:
        return self._exit.done()

    @should_exit.setter
    def should_exit(self, wanted: bool) -> None:
        if wanted and not self._exit.done():
            self._exit.set_result(None)

    def run(self, sockets: Any = None) -> None:
        virtual_asyncio.run(self.serve(sockets))

    async def serve(self, sockets: Any = None) -> None:
        config, events = self.config, asyncio.get_running_loop()
        config.load()
        inbound, outbound = asyncio.Queue[Any](), asyncio.Queue[Any]()
        inbound.put_nowait({"type": "lifespan.startup"})
        self._begin(config.app({"type": "lifespan", "asgi": _ASGI, "state": self._state}, inbound.get, outbound.put))
        if (answer := await outbound.get())["type"] != "lifespan.startup.complete":
            raise attribution.emulated(RuntimeError(answer.get("message")))
        host, port = sockets[0].getsockname() if sockets else (config.host or "*", config.port)
        address = f"tcp://{host}:{port}"
        claimed = None if sockets else loop.call(services.Zmq.claim_port, address, "HTTP", locations.here())
        if isinstance(claimed, Errno):
            raise attribution.emulated(OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE)))
        connections.accept(port, lambda *call: events.call_soon_threadsafe(self._begin, self._exchange(*call)))
        loop.post(services.Web.listen, port)
        self.started = True
        for callback in _on_listening:
            callback()
        await imports.virtual("asyncio").wrap_future(self._exit)
        loop.post(services.Web.stop_listening, port)
        if isinstance(claimed, str):
            loop.post(services.Zmq.release_port, claimed)

    def _begin(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.get_running_loop().create_task(job))
        task.add_done_callback(self._tasks.discard)

    async def _exchange(self, end: connections.End, request: HttpRequest) -> None:
        unread, has_begun = [{"type": "http.request", "body": request.content, "more_body": False}], False

        async def receive() -> dict[str, Any]:
            if unread:
                return unread.pop()
            if not end.is_over:
                await end.wait()
            return {"type": "http.disconnect"}

        async def send(message: dict[str, Any]) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                end.send("head", int(message["status"]), list(message.get("headers", ())))
                return
            end.send("body", bytes(message.get("body", b"")), has_more := message.get("more_body", False))
            if not has_more:
                end.put("reset")

        try:
            await self.config.app(self._scope(request), receive, send)
        except Exception as error:  # The server logs it and goes on. The client sees a failed request.
            traceback.print_exception(error)
            attribution.check_for_gap(error)
            if not has_begun:
                await send({"type": "http.response.start", "status": 500})
                await send({"type": "http.response.body"})
        finally:
            end.close()

    def _scope(self, request: HttpRequest) -> dict[str, Any]:
        path, _, query = request.target.partition(b"?")
        return {
            "type": "http",
            "asgi": _ASGI,
            "http_version": "1.1",
            "method": request.method,
            "scheme": "http",
            "path": path.decode(),
            "raw_path": path,
            "query_string": query,
            "root_path": "",
            "headers": list(request.headers),
            "client": ("client", 0),
            "server": (request.host, request.port),
            "state": dict(self._state),
        }


def install() -> None:
    """Install the virtual uvicorn. Do this before the target's import, which makes a subclass of `Server`."""
    import uvicorn
    import uvloop

    loop.deliveries.add(Delivery.web, connections.arrive)
    imports.provide(
        uvicorn, Config=Config, Server=Server, run=lambda app, **options: Server(Config(app, **options)).run()
    )
    imports.provide(uvloop, Loop=virtual_asyncio.Loop, new_event_loop=virtual_asyncio.Loop, run=virtual_asyncio.run)
