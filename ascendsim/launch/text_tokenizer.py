"""A user's own client sends any text. This module gives the model a tokenizer for that: its own, or a small one."""

import base64
import functools
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ascendsim.errors import ScenarioError
from ascendsim.files.package import DATA
from ascendsim.protocol.oracle import text_of
from ascendsim.scenario import hubs, tokenizer
from ascendsim.scenario.models import Model

MADE_UP = "No model was run, so the text of the answers is made up. Each token was checked against the oracle."
_APPROXIMATE = "A small tokenizer stood in for the model's own, so a text has only about as many tokens as in reality."
_PIECES = 16_000
_LETTERS = 256  # Each is an added token, and transformers copies those many times in each process.
_SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_FOR_PARSERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")


def with_text_tokenizer(model: Model, runtime: Sequence[Path]) -> Model:
    """Return the model with a tokenizer. The oracle then gives only tokens that this tokenizer can write."""
    paths = [model.folder / name for name in hubs.BESIDE_THE_CONFIG] if model.folder else []
    own = {path.name: path.read_text(errors="replace") for path in paths if path.is_file()}
    model = replace(model, files=own | model.files)
    try:
        model = _without_code(model)
        if "tokenizer.json" not in own:
            return _with_small_tokenizer(model, tuple(runtime))
        size = len(json.loads(own["tokenizer.json"])["model"]["vocab"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ScenarioError("a file of its tokenizer is damaged", "Download it again.", str(model.folder)) from None
    return replace(model, shape=replace(model.shape, vocab_size=min(size, model.shape.vocab_size)))


def _without_code(model: Model) -> Model:
    files, guesses = dict(model.files), model.guesses
    for name in (name for name in model.files if name.endswith("config.json")):
        config = json.loads(files[name])
        if config.pop("auto_map", None):
            files[name] = json.dumps(config)
            guesses = (*model.guesses, "The model brings code of its own, which was not run.")
    return replace(model, files=files, guesses=guesses)


def _with_small_tokenizer(model: Model, runtime: tuple[Path, ...]) -> Model:
    """The oracle's tokens are letters, as with `frontend: real`. The pieces of a prompt get the ids after them."""
    size, own = model.shape.vocab_size, tokenizer.special_tokens(model.files)
    count = max(1, min(_LETTERS, size // 4, *model.marks))
    free = (token for token in range(count, size) if token not in own)
    special = {token if token >= count else next(free): content for token, content in own.items()}
    special |= {next(free): content for content in _SPECIAL if content not in special.values()}
    added = dict(enumerate(text_of(range(count))))
    added |= {next(free): content for content in _FOR_PARSERS if content not in special.values()}
    ids = {content: token for token, content in (added | special).items()}
    ids |= dict(zip([piece for piece in _common_pieces(runtime) if piece not in ids], free, strict=False))
    cuts = (
        (piece[:cut], piece[cut:]) for piece in _common_pieces(runtime) if piece in ids for cut in range(1, len(piece))
    )
    whole = {
        "version": "1.0",
        "added_tokens": tokenizer.added_tokens(added, special=False) + tokenizer.added_tokens(special, special=True),
        "pre_tokenizer": tokenizer.BYTEWISE,
        "decoder": tokenizer.BYTEWISE,
        "model": {"type": "BPE", "vocab": ids, "merges": [pair for pair in cuts if pair[0] in ids and pair[1] in ids]},
    }
    image = "".join(special.get(mark, "") for mark in model.image_marks)
    config = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>", **tokenizer.tokenizer_config(model.files)}
    config["chat_template"] = (DATA / "chat_template.jinja").read_text().replace("IMAGE", image)
    files = tokenizer.without_tokenizer(model.files)
    files |= {"tokenizer.json": json.dumps(whole), "tokenizer_config.json": json.dumps(config)}
    return replace(model, shape=replace(model.shape, vocab_size=count), files=files, notes=(*model.notes, _APPROXIMATE))


@functools.cache
def _common_pieces(runtime: tuple[Path, ...]) -> list[str]:
    """Return the commonest pieces of a real BPE. The runtime's package mistral_common brings one."""
    file = next(found for folder in runtime for found in sorted(folder.glob("mistral_common/data/tekken*.json")))
    encoded = itertools.islice(re.finditer(rb'"token_bytes": "([^"]*)"', file.read_bytes()), _PIECES)
    return ["".join(tokenizer.ALPHABET[byte] for byte in base64.b64decode(each[1])) for each in encoded]
