"""A preset whose model cannot start without a tokenizer gets this one."""

import json


def byte_tokenizer(special: list[str], first_special: int) -> str:
    """Return a tokenizer with a token for each byte. Tokens that no text gives fill the room up to the special ones."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = map(chr, [*visible, *range(256, 512 - len(visible))])
    plain = [*alphabet, *(f"t{index}" for index in range(256, first_special))]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [
                {"id": index, "content": token} | flags for index, token in enumerate(special, len(plain))
            ],
            "pre_tokenizer": bytewise,
            "decoder": bytewise,
            "model": {"type": "BPE", "vocab": {token: index for index, token in enumerate(plain)}, "merges": []},
        }
    )
