"""This module writes the body of a request for a completion, and reads the answer."""

import base64
import contextlib
import json
import random
import re
import struct
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from ascendsim.interfaces import Leg
from ascendsim.protocol.messages import IMAGE_PIXELS
from ascendsim.protocol.oracle import text_of, tokens_of
from ascendsim.protocol.request_ids import header_id
from ascendsim.scenario.schema import Workload

_SHOWN = 300
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
_TOOL = {"type": "function", "function": {"name": "weather", "description": "Get the weather.", "parameters": _CITY}}


def request_of(leg: Leg, workload: Workload, *, as_chat: bool = False) -> tuple[str, dict[str, Any]]:
    """Return the path and the body for a simulated API server, whose tokenizer has one letter for each token."""
    prompt = text_of(leg.prompt)
    is_chat = as_chat or workload.prompt == "chat" or bool(leg.images) or leg.tools
    if is_chat or workload.prompt == "text":
        path, body = body_of(leg, prompt, is_chat=is_chat)
    else:
        path, body = body_of(leg, leg.prompt, is_chat=False)
    if leg.tools:
        body |= {"tools": [_TOOL], "tool_choice": "auto"}
    # A proxy passes `user` on, and so the request is known under any id.
    return path, body | {"stream": workload.stream, "include_stop_str_in_output": True, "user": header_id(leg.request)}


def body_of(leg: Leg, prompt: str | Sequence[int], *, is_chat: bool) -> tuple[str, dict[str, Any]]:
    """Return the path, and the part of the body that every backend sends. Only a chat can have images."""
    body = {"temperature": 0, **leg.sampling, "max_tokens": leg.max_tokens, "ignore_eos": True}
    if leg.priority:
        body["priority"] = leg.priority
    if leg.adapter:
        body["model"] = leg.adapter
    if not is_chat:
        return "/v1/completions", body | {"prompt": prompt}
    content: Any = prompt
    if leg.images:
        images = [{"type": "image_url", "image_url": {"url": _picture(seed)}} for seed in leg.images]
        content = [{"type": "text", "text": prompt}, *images]
    return "/v1/chat/completions", body | {"messages": [{"role": "user", "content": content}]}


def _picture(seed: str) -> str:
    """Return the URL of a grey PNG picture with random stripes."""

    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = (b"\0" + random.Random(seed).randbytes(IMAGE_PIXELS)) * IMAGE_PIXELS
    parts = (
        b"IHDR" + struct.pack(">2I5B", IMAGE_PIXELS, IMAGE_PIXELS, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    )
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))).decode()


def images_in(body: dict[str, Any]) -> list[str]:
    return re.findall(r"data:image/png;base64,[\w+/=]+", str(body.get("messages")))


class Answer:
    """An answer reads an HTTP answer, streamed or not. It calls `on_part` with the tokens of each part."""

    def __init__(self, on_part: Callable[["Answer", tuple[int, ...]], None]) -> None:
        self.status, self.is_over = 0, False
        self.finish: str | None = None
        self.error: str | None = None
        self._on_part, self._unread = on_part, b""

    def read(self, kind: str, *fields: Any) -> None:
        if kind == "head":
            self.status = fields[0]
            return
        data, has_more = fields if kind == "body" else (b"", False)
        *frames, self._unread = (self._unread + data).split(b"\n\n")
        text = "".join(map(self._text_in, frames if has_more else [*frames, self._unread]))
        if kind != "body":
            self.error = self.error or f"the connection was {kind}"
        self.is_over = not has_more
        if text or self.is_over:
            self._on_part(self, tokens_of(text))

    def _text_in(self, frame: bytes) -> str:
        if (data := frame.strip().removeprefix(b"data:").strip()) in (b"", b"[DONE]"):
            return ""
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            texts = []
            for choice in json.loads(data)["choices"]:
                finish = "recomputed" if choice.get("stop_reason") == "recomputed" else choice.get("finish_reason")
                self.finish = finish or self.finish
                texts.append(
                    choice.get("text") or (choice.get("delta") or choice.get("message") or {}).get("content") or ""
                )
            return "".join(texts)
        self.error = self.error or data[:_SHOWN].decode(errors="replace")
        return ""
