"""This module makes tokenizers, for a preset that cannot start without one and for the real API server."""

import json
from collections.abc import Iterable

LETTER_TOKENS, ASCII_TOKENS = 1024, 128  # Every process loads the tokenizer, so it is small.
_FIRST_LETTER = 0x4E00


def _added_tokens(tokens: Iterable[str], first: int, *, special: bool) -> list[dict[str, object]]:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": special}
    return [{"id": index, "content": token, **flags} for index, token in enumerate(tokens, first)]


def byte_tokenizer(special: list[str], first_special: int) -> str:
    """Return a tokenizer with a token for each byte. Tokens that no text gives fill the room up to the special ones."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = map(chr, [*visible, *range(256, 512 - len(visible))])
    plain = [*alphabet, *(f"t{index}" for index in range(256, first_special))]
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": _added_tokens(special, len(plain), special=True),
            "pre_tokenizer": bytewise,
            "decoder": bytewise,
            "model": {"type": "BPE", "vocab": {token: index for index, token in enumerate(plain)}, "merges": []},
        }
    )


def letter_tokenizer(count: int) -> dict[str, str]:
    """Return the files of a tokenizer with one letter for each of the first ids, and then ASCII.

    Joined text then gives the joined ids, which a proxy relies on when it has a request recomputed.
    """
    letters = [*text_of(range(count)), *map(chr, range(ASCII_TOKENS))]  # The server also tokenises labels of its own.
    model = {"type": "BPE", "vocab": {letter: token for token, letter in enumerate(letters)}, "merges": []}
    # For some model types, transformers puts its own splitting of text in place of ours. Added tokens come before that.
    added = _added_tokens(letters[:count], 0, special=False)
    tokenizer = {"version": "1.0", "added_tokens": added, "decoder": {"type": "Fuse"}, "model": model}
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    return {"tokenizer.json": json.dumps(tokenizer), "tokenizer_config.json": json.dumps(config)}


def text_of(tokens: Iterable[int]) -> str:
    return "".join(chr(_FIRST_LETTER + token) for token in tokens)


def tokens_of(text: str) -> tuple[int, ...]:
    return tuple(abs(ord(letter) - _FIRST_LETTER) for letter in text)
