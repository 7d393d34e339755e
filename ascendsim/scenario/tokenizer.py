"""This module makes tokenizers, for a preset that cannot start without one and for the real API server."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence

from ascendsim.protocol.oracle import text_of

LETTER_TOKENS, ASCII_TOKENS = 1024, 128  # Every process loads the tokenizer, so it is small.
# Byte-level BPE writes a printable byte as itself, and each other byte as a character from 256 on.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_INVISIBLE = [byte for byte in range(256) if byte not in _VISIBLE]
ALPHABET = {byte: chr(byte) for byte in _VISIBLE} | {byte: chr(code) for code, byte in enumerate(_INVISIBLE, 256)}
BYTEWISE = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_PARTS = (
    "{% for part in message.content %}{% if part.type == 'text' %}{{ part.text }}{% else %}IMAGE{% endif %}{% endfor %}"
)


def added_tokens(tokens: Mapping[int, str], *, special: bool) -> list[dict[str, object]]:
    """Return the tokens as entries of `added_tokens` in a tokenizer.json."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": special}
    return [{"id": index, "content": token, **flags} for index, token in sorted(tokens.items())]


def byte_tokenizer(special: list[str], first_special: int) -> str:
    """Return a tokenizer with a token for each byte. Tokens that no text gives fill the room up to the special ones."""
    fillers = [f"t{index}" for index in range(256, first_special)]
    plain = [*ALPHABET.values(), *fillers]
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": added_tokens(dict(enumerate(special, len(plain))), special=True),
            "pre_tokenizer": BYTEWISE,
            "decoder": BYTEWISE,
            "model": {"type": "BPE", "vocab": {token: index for index, token in enumerate(plain)}, "merges": []},
        }
    )


def special_tokens(files: Mapping[str, str]) -> dict[int, str]:
    """Return the tokens that a model's own tokenizer adds to its vocabulary, by id."""
    own = json.loads(files.get("tokenizer.json", "{}"))
    config = json.loads(files.get("tokenizer_config.json", "{}"))
    listed = {int(token): each["content"] for token, each in config.get("added_tokens_decoder", {}).items()}
    return listed | {each["id"]: each["content"] for each in own.get("added_tokens", ())}


def tokenizer_config(files: Mapping[str, str]) -> dict[str, object]:
    """Return the config for a tokenizer of ours. It keeps the roles that the model gives its special tokens."""
    given = json.loads(files.get("tokenizer_config.json", "{}"))
    config = {key: value for key, value in given.items() if re.fullmatch(r"(?!add_|bos_).*_token|extra_.*", key)}
    # Before transformers 5, Qwen's processors refuse a tokenizer of another class.
    is_qwen = str(given.get("tokenizer_class")).startswith("Qwen2Tokenizer")
    return config | {"tokenizer_class": "Qwen2TokenizerFast" if is_qwen else "PreTrainedTokenizerFast"}


def without_tokenizer(files: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in files.items() if not re.match("tokenizer|chat_|vocab|merges", name)}


def letter_tokenizer(count: int, files: Mapping[str, str], image_marks: Sequence[int]) -> dict[str, str]:
    """Return the files of a tokenizer with one letter for each of the first ids, and with the model's special tokens.

    Joined text then gives the joined ids, which a proxy relies on when it has a request recomputed.
    """
    own = special_tokens(files)
    free = (token for token in itertools.count(count) if token not in own)
    special = {}
    for token, content in own.items():
        new_id = token if token >= count else next(free)  # The letters take the first ids.
        special[new_id] = content
    letters = dict(enumerate(text_of(range(count))))
    # The server also tokenises labels of its own.
    ascii_tokens = dict(zip(free, map(chr, range(ASCII_TOKENS)), strict=False))
    vocabulary = letters | special | ascii_tokens
    model = {"type": "BPE", "vocab": {content: token for token, content in vocabulary.items()}, "merges": []}
    # For some model types, transformers puts its own splitting of text in place of ours. Added tokens come before that.
    added = [*added_tokens(letters, special=False), *added_tokens(special, special=True)]
    tokenizer = {"version": "1.0", "added_tokens": added, "decoder": {"type": "Fuse"}, "model": model}
    image = "".join(special.get(mark, "") for mark in image_marks)
    content = _PARTS.replace("IMAGE", image) if image else "{{ message.content }}"
    config = tokenizer_config(files)
    config["chat_template"] = f"{{% for message in messages %}}{content}{{% endfor %}}"
    return {"tokenizer.json": json.dumps(tokenizer), "tokenizer_config.json": json.dumps(config)}
