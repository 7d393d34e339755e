"""The target gets httpx's own clients, on a transport that reaches only the simulated servers."""

import contextlib
import functools
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import imports
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.shims import connections
from ascendsim.guest.shims.stdlib.asyncio import in_thread
from ascendsim.protocol import services
from ascendsim.protocol.messages import HttpRequest

_ERRORS = {"refused": "ConnectError", "timeout": "ReadTimeout", "reset": "RemoteProtocolError"}


class _Body:
    """This is the body of a response from a server that runs as a simulated process."""

    library: Any

    def __init__(self, request: httpx.Request) -> None:
        self._request = request
        self._timeout_s = request.extensions["timeout"]["read"]
        url = request.url
        headers = tuple((name.lower(), value) for name, value in request.headers.raw)
        self._end = connections.connect(
            HttpRequest(url.host, url.port or 80, request.method, url.raw_path, headers, request.content)
        )

    def _checked(self, message: connections.Message) -> connections.Message:
        if message[0] in _ERRORS:
            raise emulated(
                getattr(self.library, _ERRORS[message[0]])(f"connection {message[0]}", request=self._request)
            )
        return message[1:]

    def response(self) -> httpx.Response:
        with contextlib.ExitStack() as failing:
            failing.callback(self.close)
            status, headers = self._checked(self._end.take(self._timeout_s))
            failing.pop_all()
        return self.library.Response(status, headers=headers, stream=self)

    async def async_response(self) -> httpx.Response:
        with contextlib.ExitStack() as failing:
            failing.callback(self.close)  # A cancelled request hangs up too. So an abort reaches prefill.
            status, headers = self._checked(await self._end.wait(self._timeout_s))
            failing.pop_all()
        return self.library.Response(status, headers=headers, stream=self)

    def __iter__(self) -> Iterator[bytes]:
        has_more = True
        while has_more:
            data, has_more = self._checked(self._end.take(self._timeout_s))
            yield data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            data, has_more = self._checked(await self._end.wait(self._timeout_s))
            yield data

    def close(self) -> None:
        self._end.close()

    async def aclose(self) -> None:
        self._end.close()


@functools.cache
def body_for(library: Any) -> type[_Body]:
    """Return the class of a response's body, for httpx or for a fork of it."""
    return type("Body", (_Body, library.SyncByteStream, library.AsyncByteStream), {"library": library})


def _is_for_a_server(request: httpx.Request) -> bool:
    """Return whether a simulated process answers the request. Otherwise the driver does, as the proxy."""
    return bool(run_spec().serving or loop.call(services.Web.is_in_cluster, request.url.host))


class _Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """This httpx transport sends a request to a simulated server, or to the driver when that plays the proxy."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if _is_for_a_server(request):
            return body_for(httpx)(request).response()
        body = json.loads(request.content) if "json" in request.headers.get("content-type", "") else None
        loop.tell_proxy()
        status = loop.call(
            services.Metaserver.post, str(request.url), body, loop.timeout_ns(request.extensions["timeout"]["read"])
        )
        if isinstance(status, str):
            unsupported(status)
        if status is None:
            raise emulated(httpx.ReadTimeout("timed out", request=request))
        return httpx.Response(status, json={"status": "ok"} if status == httpx.codes.OK else {})

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if _is_for_a_server(request):
            return await body_for(httpx)(request).async_response()
        return await in_thread(lambda: self.handle_request(request))


def _on_our_transport(client: type) -> type:
    def __init__(self: Any, **options: Any) -> None:
        kept = {name: value for name, value in options.items() if name not in ("cert", "verify", "proxy", "mounts")}
        client.__init__(self, **kept | {"transport": _Transport(), "trust_env": False})  # type: ignore[misc]

    return type(client.__name__, (client,), {"__init__": __init__})


def install() -> None:
    imports.provide(httpx, Client=_on_our_transport(httpx.Client), AsyncClient=_on_our_transport(httpx.AsyncClient))
