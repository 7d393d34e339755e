"""The door is a real HTTP server. It runs in a thread of its own, and passes each request to the simulation."""

import asyncio
import queue
import socket
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Self

import uvicorn

from ascendsim.errors import AscendsimError

MOST_BODY_BYTES = 64 << 20
_OF_ONE_HOP = (b"connection", b"content-length", b"expect", b"keep-alive", b"transfer-encoding", b"upgrade")
_CLOSING_S = 2

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]


@dataclass(eq=False)
class Call:
    """A call is one request of a real client. `answer` takes each message of the simulated connection."""

    method: str
    target: bytes
    headers: tuple[tuple[bytes, bytes], ...]
    content: bytes
    answer: Callable[..., None]


@dataclass(frozen=True)
class HungUp:
    """The client of this call has closed its connection."""

    call: Call


class Door:
    """A door takes its port at once, so that a clash shows early. It lets clients in only after `open`."""

    def __init__(self, host: str, port: int) -> None:
        self.arrivals: queue.SimpleQueue[Call | HungUp] = queue.SimpleQueue()
        try:
            family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self._socket = socket.socket(family, kind)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind(address)
        except (OSError, UnicodeError) as error:
            problem = f"cannot listen there: {getattr(error, 'strerror', error)}"
            raise AscendsimError(problem, "Give another --host or --port.", f"{host}:{port}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            self._exchange,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            timeout_graceful_shutdown=_CLOSING_S,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._server.should_exit = self._server.force_exit = True
        if self._thread.is_alive():
            self._thread.join(_CLOSING_S)
        self._socket.close()

    def open(self) -> None:
        self._socket.listen()
        self._thread.start()

    async def _exchange(self, scope: Message, receive: Callable[[], Awaitable[Message]], send: Send) -> None:
        content, has_more = bytearray(), True
        while has_more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            content += message["body"]
            has_more = message["more_body"]
            if len(content) > MOST_BODY_BYTES:
                await _refuse(send, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A body may have {MOST_BODY_BYTES} bytes.")
                return
        loop, answers = asyncio.get_running_loop(), asyncio.Queue[tuple[Any, ...]]()

        def answer(*message: Any) -> None:
            loop.call_soon_threadsafe(answers.put_nowait, message)

        headers = [(name, value) for name, value in scope["headers"] if name not in _OF_ONE_HOP]
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"])))
        call = Call(
            scope["method"], target, (*headers, (b"content-length", b"%d" % len(content))), bytes(content), answer
        )
        self.arrivals.put(call)
        hang_up = asyncio.ensure_future(receive())
        hang_up.add_done_callback(lambda _: answers.put_nowait(("hung up",)))
        try:
            await _relay(answers, send)
        finally:
            hang_up.cancel()
            self.arrivals.put(HungUp(call))


async def _relay(answers: "asyncio.Queue[tuple[Any, ...]]", send: Send) -> None:
    kind, *fields = await answers.get()
    if kind == "head":
        await send({"type": "http.response.start", "status": fields[0], "headers": fields[1]})
        while (message := await answers.get())[0] == "body":
            await send({"type": "http.response.body", "body": message[1], "more_body": message[2]})
            if not message[2]:
                return
    elif kind != "hung up":
        await _refuse(send, HTTPStatus.SERVICE_UNAVAILABLE, "The simulated server is down.")


async def _refuse(send: Send, status: HTTPStatus, text: str) -> None:
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"text/plain")]})
    await send({"type": "http.response.body", "body": f"{text}\n".encode()})
