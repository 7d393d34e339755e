"""A proxy, or a user's own program, gets a virtual aiohttp client, which reaches only the simulated servers."""

import http.client
import json
from collections.abc import AsyncIterator, Generator
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp

from ascendsim.guest.instrument import imports
from ascendsim.guest.instrument.attribution import emulated
from ascendsim.guest.instrument.unsupported import Bundle, unsupported
from ascendsim.guest.shims import connections
from ascendsim.protocol.messages import HttpRequest

_ERRORS = {"refused": aiohttp.ClientConnectionError, "timeout": TimeoutError, "reset": aiohttp.ClientPayloadError}
_USUAL_TIMEOUT_S = 300


class ClientResponse:
    """This stands in for aiohttp's response. The same object also serves as the pending request and as the content."""

    def __init__(self, url: str, request: HttpRequest, timeout_s: float | None) -> None:
        self.url, self.status, self.content = url, 0, self
        self._request, self._timeout_s, self._has_more = request, timeout_s, True

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        self._end = connections.connect(self._request)
        self.status, headers = await self._next()
        self.ok, self.reason = self.status < HTTPStatus.BAD_REQUEST, http.client.responses.get(self.status)
        self.headers = {name.decode(): value.decode() for name, value in headers}
        return self

    async def __aexit__(self, *exception: Any) -> None:
        self.release()

    def __getattr__(self, name: str) -> Any:
        unsupported(f"aiohttp.ClientResponse.{name}")

    async def _next(self) -> connections.Message:
        try:
            kind, *fields = await self._end.wait(self._timeout_s)
        except BaseException:  # A cancelled request hangs up.
            self.release()
            raise
        if kind in _ERRORS:
            self.release()
            raise emulated(_ERRORS[kind](f"connection {kind}"))
        return tuple(fields)

    def release(self) -> None:
        self._end.close()

    def raise_for_status(self) -> None:
        if self.status >= HTTPStatus.BAD_REQUEST:
            self.release()
            request: Any = Bundle(url=self.url, real_url=self.url)
            raise emulated(aiohttp.ClientResponseError(request, (), status=self.status))

    async def iter_any(self) -> AsyncIterator[bytes]:
        while self._has_more:
            data, self._has_more = await self._next()
            yield data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        rest = b""
        async for data in self.iter_any():
            *lines, rest = (rest + data).split(b"\n")
            for line in lines:
                yield line + b"\n"
        if rest:
            yield rest

    async def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        async for data in self.iter_any():
            for start in range(0, len(data), size):
                yield data[start : start + size]

    async def read(self) -> bytes:
        return b"".join([data async for data in self.iter_any()])

    async def text(self) -> str:
        return (await self.read()).decode()

    async def json(self, **options: Any) -> Any:
        return json.loads(await self.read())


class ClientSession:
    """This stands in for `aiohttp.ClientSession`. It sends each request to a simulated server."""

    def __init__(self, base_url: str = "", *, timeout: aiohttp.ClientTimeout | None = None, **options: Any) -> None:
        self._base_url, self._timeout_s = base_url, timeout.total if timeout else _USUAL_TIMEOUT_S

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: Any) -> None:
        pass

    close = __aexit__

    def __getattr__(self, name: str) -> Any:
        unsupported(f"aiohttp.ClientSession.{name}")

    def request(
        self, method: str, url: str, *, headers: dict[str, str] | None = None, **options: Any
    ) -> ClientResponse:
        for name in options.keys() - {"json", "timeout", "ssl"}:
            unsupported(f"the argument {name} of an aiohttp request")
        parts, content = urlsplit(self._base_url + url), json.dumps(options["json"]) if "json" in options else ""
        given = {"content-type": "application/json"} | {name.lower(): value for name, value in (headers or {}).items()}
        fields = tuple((name.encode(), value.encode()) for name, value in given.items())
        target = f"{parts.path}?{parts.query}".removesuffix("?").encode()
        request = HttpRequest(parts.hostname or "", parts.port or 80, method, target, fields, content.encode())
        return ClientResponse(url, request, self._timeout_s)

    def get(self, url: str, **options: Any) -> ClientResponse:
        return self.request("GET", url, **options)

    def post(self, url: str, **options: Any) -> ClientResponse:
        return self.request("POST", url, **options)


def install() -> None:
    imports.provide(aiohttp, ClientSession=ClientSession, ClientResponse=ClientResponse, TCPConnector=Bundle)
