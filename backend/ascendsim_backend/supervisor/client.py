"""This module sends completions to a server, and turns what comes back into `LegAnswered` events."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import httpx2

from ascendsim.events import LegAnswered
from ascendsim_backend.messages import LOOPBACK, Completion

_POLL_S = 0.25
_CAUSE_S = 0.5  # so that the crash behind an error is reported before it


class Client:
    """This is the supervisor's HTTP client. It waits until a server is up, and sends it completions."""

    def __init__(self, send: Callable[[object], None]) -> None:
        self._send = send
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx2.AsyncClient(timeout=None, limits=limits, trust_env=False)

    async def until_up(self, port: int, *, http: bool) -> None:
        while True:
            with contextlib.suppress(httpx2.HTTPError, OSError):
                if not http:
                    (await asyncio.open_connection(LOOPBACK, port))[1].close()
                    return
                if (await self._http.get(f"http://{LOOPBACK}:{port}/health")).is_success:
                    return
            await asyncio.sleep(_POLL_S)

    async def complete(self, instance: str, port: int | None, request: Completion) -> None:
        def answer(*fields: Any) -> None:
            self._send(LegAnswered(time.monotonic_ns(), request.number, instance, *fields))

        url, error = f"http://{LOOPBACK}:{port}{request.path}", "the answer ended without a finish reason"
        try:
            async with self._http.stream("POST", url, json=request.body, headers=request.headers) as response:
                async for line in response.aiter_lines():
                    if (text := line.removeprefix("data:").strip()) in ("", "[DONE]"):
                        continue
                    if not response.is_success or "error" in (chunk := json.loads(text)):
                        error = _message(text)
                        break
                    for choice in chunk["choices"]:
                        finish = "recomputed" if choice.get("stop_reason") == "recomputed" else choice["finish_reason"]
                        tokens = tuple(choice.get("token_ids") or ())
                        if tokens or finish:
                            answer(tokens, finish, chunk.get("kv_transfer_params"), None, _logprobs(choice))
                        if finish:
                            return
            if response.status_code == httpx2.codes.BAD_REQUEST:
                answer((), "rejected", None, error)
                return
        except httpx2.HTTPError as failure:
            error = f"the connection failed ({type(failure).__name__})"
        await asyncio.sleep(_CAUSE_S)
        answer((), "error", None, error)


def _message(text: str) -> str:
    try:
        body = json.loads(text)
        return str(body.get("error", body)["message"])
    except (ValueError, TypeError, KeyError, AttributeError):
        return text[:500]


def _logprobs(choice: Mapping[str, Any]) -> tuple[dict[int, float], ...]:
    given = choice.get("logprobs") or {}
    chat = [
        {each["token"]: each["logprob"] for each in (row, *row["top_logprobs"])} for row in given.get("content") or ()
    ]
    rows = chat or given.get("top_logprobs") or ()
    return tuple({int(name.removeprefix("token_id:")): value for name, value in row.items()} for row in rows)
