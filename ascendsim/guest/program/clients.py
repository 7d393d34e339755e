"""HTTP clients and plain sockets reach only the simulated servers. Libraries have the real ones, so we patch those."""

import email.message
import errno
import http.client
import io
import socket
import urllib.error
import urllib.request
import urllib.response
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import requests
import urllib3

from ascendsim.guest.eventloop import containment, loop
from ascendsim.guest.instrument import import_hooks, imports
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.program import made_up, streams
from ascendsim.guest.shims import aiohttp, connections, httpx
from ascendsim.guest.shims.stdlib import socket as for_the_target
from ascendsim.protocol import services
from ascendsim.protocol.messages import HttpRequest


class _Answer(streams.Input):
    """This stream is the body of an answer. `error_of` gives the client library's own exception."""

    def __init__(self, request: HttpRequest, timeout_s: float | None, error_of: Callable[[str], Exception]) -> None:
        super().__init__(self._take)
        self._end, self._timeout_s, self._error_of, self._has_more = (
            connections.connect(request),
            timeout_s,
            error_of,
            True,
        )
        self.status, headers = self._next()
        self.reason = http.client.responses.get(self.status, "")
        self.headers = {name.decode(): value.decode() for name, value in headers}

    def _next(self) -> list[Any]:
        kind, *fields = self._end.take(self._timeout_s)
        if kind in ("refused", "reset", "timeout"):
            self._end.close()
            raise emulated(self._error_of(kind))
        return fields

    def _take(self) -> bytes:
        data = b""
        while self._has_more and not data:
            data, self._has_more = self._next()
        return data

    def close(self) -> None:
        self._end.close()
        super().close()


def _request(method: str, url: str, headers: Mapping[str, Any], body: Any) -> HttpRequest:
    parts = urlsplit(url)
    pieces = [body] if isinstance(body, str | bytes) else body or ()
    content = b"".join(each.encode() if isinstance(each, str) else each for each in pieces)
    fields = tuple((name.lower().encode(), str(value).encode()) for name, value in headers.items())
    target = f"{parts.path or '/'}?{parts.query}".removesuffix("?").encode()
    return HttpRequest(parts.hostname or "", parts.port or 80, method, target, fields, content)


def _send_for_requests(adapter: Any, request: Any, stream: bool = False, timeout: Any = None, **options: Any) -> Any:
    def error_of(kind: str) -> Exception:
        return (requests.ReadTimeout if kind == "timeout" else requests.ConnectionError)(kind, request=request)

    timeout_s = timeout[1] if isinstance(timeout, tuple) else timeout
    answer: Any = _Answer(_request(request.method, request.url, request.headers, request.body), timeout_s, error_of)
    raw = urllib3.HTTPResponse(answer, answer.headers, answer.status, reason=answer.reason, preload_content=False)
    return adapter.build_response(request, raw)


def _open_for_urllib(handler: Any, kind: Any, request: Any, **options: Any) -> Any:
    def error_of(kind: str) -> Exception:
        return TimeoutError(kind) if kind == "timeout" else urllib.error.URLError(ConnectionRefusedError(kind))

    timeout_s = request.timeout if isinstance(request.timeout, int | float) else None
    sent = _request(request.get_method(), request.full_url, dict(request.header_items()), request.data)
    answer, headers = _Answer(sent, timeout_s, error_of), email.message.Message()
    for name, value in answer.headers.items():
        headers[name] = value
    response: Any = urllib.response.addinfourl(io.BufferedReader(answer), headers, request.full_url, answer.status)
    response.msg = response.reason = answer.reason
    return response


def _patch_httpx(library: Any) -> None:
    body = httpx.body_for(library)

    def handle_request(transport: Any, request: Any) -> Any:
        request.read()
        return body(request).response()

    async def handle_async_request(transport: Any, request: Any) -> Any:
        await request.aread()
        return await body(request).async_response()

    library.HTTPTransport.handle_request = handle_request
    library.AsyncHTTPTransport.handle_async_request = handle_async_request


class _Socket(for_the_target.Socket):
    """This socket can also connect, because programs wait for a server in that way. It carries no data."""

    def connect_ex(self, address: Any) -> int:
        if self.type == socket.SOCK_DGRAM:
            super().connect(address)
            return 0
        if self.family == socket.AF_UNIX:
            unsupported("a plain Unix socket")
        _note_if_outside(address[0])
        return 0 if loop.call(services.Web.has_listener, address[0], address[1]) else errno.ECONNREFUSED

    def connect(self, address: Any) -> None:
        if code := self.connect_ex(address):
            raise emulated(OSError(code, "Connection refused"))

    def listen(self, backlog: int = 0) -> None:
        made_up.note("lacked", "a plain TCP server")


def _create_connection(address: Any, *args: Any, **options: Any) -> _Socket:
    made = _Socket()
    made.connect(address)
    return made


def _note_if_outside(host: str) -> None:
    if not loop.call(services.Web.is_in_cluster, host):
        made_up.note("lacked", f"the network outside the simulation ({host})")


def install() -> None:
    connections.watchers.append(lambda request, end: _note_if_outside(request.host))
    containment.network_watchers.append(lambda address: made_up.note("lacked", f"plain network access ({address})"))
    requests.adapters.HTTPAdapter.send = _send_for_requests
    urllib.request.AbstractHTTPHandler.do_open = _open_for_urllib  # type: ignore[assignment, method-assign]
    for name in ("httpx", "httpx2"):  # Newer OpenAI clients use the second, which is a fork of the first.
        import_hooks.after(name, _patch_httpx)
    # The client sleeps between its attempts.
    import_hooks.after("openai._base_client", lambda module: vars(module).update(time=imports.virtual("time")))
    aiohttp.install()
    imports.provide_to_users(socket, socket=_Socket, create_connection=_create_connection)
