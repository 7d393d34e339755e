"""httpx's own clients, on a transport that reaches the proxy and nothing else."""

import json
from typing import Any

import httpx

from ascendsim.guest import imports, kernel
from ascendsim.guest.gaps import gap
from ascendsim.guest.stdlib.asyncio import in_thread


class _Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        body = json.loads(request.content) if "json" in request.headers.get("content-type", "") else None
        status = kernel.call(
            "http.post", str(request.url), body, kernel.timeout_ns(request.extensions["timeout"]["read"])
        )
        if isinstance(status, str):
            gap(status)
        if status is None:
            raise httpx.ReadTimeout("timed out", request=request)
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
