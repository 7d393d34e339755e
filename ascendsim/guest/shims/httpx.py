"""The target gets httpx's own clients, on a transport that reaches only the proxy."""

import json
from typing import Any

import httpx

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument import imports
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.shims.stdlib.asyncio import in_thread


class _Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        body = json.loads(request.content) if "json" in request.headers.get("content-type", "") else None
        loop.tell_proxy()
        status = loop.call("http.post", str(request.url), body, loop.timeout_ns(request.extensions["timeout"]["read"]))
        if isinstance(status, str):
            unsupported(status)
        if status is None:
            raise emulated(httpx.ReadTimeout("timed out", request=request))
        return httpx.Response(status, json={"status": "ok"} if status == httpx.codes.OK else {})

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await in_thread(lambda: self.handle_request(request))


def _on_our_transport(client: type) -> type:
    def __init__(self: Any, **options: Any) -> None:
        kept = {name: value for name, value in options.items() if name not in ("cert", "verify", "proxy", "mounts")}
        client.__init__(self, **kept | {"transport": _Transport(), "trust_env": False})  # type: ignore[misc]

    return type(client.__name__, (client,), {"__init__": __init__})


def install() -> None:
    imports.provide(httpx, Client=_on_our_transport(httpx.Client), AsyncClient=_on_our_transport(httpx.AsyncClient))
