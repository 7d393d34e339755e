"""A tool parser looks its model's own tags up in the tokenizer. This module lets it run with a tokenizer of ours."""

import zlib
from typing import Any

from ascendsim.guest.compat import adapters
from ascendsim.guest.instrument.unsupported import note
from ascendsim.guest.instrument.upstream import patch

_PLAINEST = "hermes"
_FIRST_SPARE_ID = 1 << 20


class _Vocabulary(dict[str, int]):
    """Each tag that the tokenizer lacks gets an id that no answer holds."""

    def __missing__(self, tag: str) -> int:
        return _FIRST_SPARE_ID + zlib.crc32(tag.encode()) % _FIRST_SPARE_ID

    def get(self, tag: str, default: Any = None) -> Any:
        return self[tag]


def suit(parsed: Any, tokenizer: Any) -> None:
    """Give the tokenizer every tag. If the parser needs more than that, the server gets a plain one instead."""
    patch(type(tokenizer), "get_vocab", lambda get_vocab, *args, **kwargs: _Vocabulary(get_vocab(*args, **kwargs)))
    parser = adapters.tool_parsers().get_tool_parser(parsed.tool_call_parser)
    try:
        parser(tokenizer)
    except (RuntimeError, ValueError, KeyError, AttributeError, ImportError):
        note(f"The tool parser {parsed.tool_call_parser} needs the model's own tokenizer, so {_PLAINEST} ran instead.")
        parsed.tool_call_parser = _PLAINEST
