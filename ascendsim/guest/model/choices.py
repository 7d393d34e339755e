"""A request may script its answer, or follow a grammar. This module then chooses its tokens in the oracle's place.

Each choice goes to the coordinator, under the hash of the tokens before it. So the client can still tell a token that
was computed from wrong KV.
"""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ascendsim.guest.eventloop import loop
from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.unsupported import unsupported
from ascendsim.guest.instrument.upstream import probe
from ascendsim.guest.model.rows import Row
from ascendsim.protocol import oracle, services
from ascendsim.protocol.request_ids import request_number

Mask = NDArray[np.bool_]  # It says for each token whether the sampler may take it.
_CLOSING = '"}],:'  # These bring a JSON value to its end soonest.
_USUAL_RUN = 4  # Where a grammar allows free text, that has about so many tokens.


@dataclass(frozen=True)
class Place:
    """The sampler must find the token that follows this position of a row."""

    row: Row
    position: int
    is_spoilt: bool

    def choose(self, allowed: Mask | None = None) -> int:
        history = self.row.history
        prefix = history.prefixes[self.position : self.position + 1]
        [token] = oracle.next_tokens(prefix, run_spec().shape)
        if few := probe(history.sampling, "allowed_token_ids"):
            token = few[token % len(few)]
        script = _script_of(history.sampling)
        if 0 <= (index := self.position + 1 - history.prompt_length) < len(script):
            token = script[index]
        is_fixed = script or history.sampling.ignore_eos  # Such an answer needs no help to come to an end.
        if allowed is not None and not (is_fixed and allowed[token]):
            token = _by_grammar(token, int(prefix[0]) >> 8, allowed)
        loop.post(services.Processes.choose, request_number(self.row.name), int(prefix[0]), token)
        return spoilt(token, allowed) if self.is_spoilt else token


def _script_of(sampling: Any) -> list[int]:
    answer = (sampling.extra_args or {}).get(oracle.ANSWER)
    return probe(sampling, "trace_decode_token_ids") or ([] if answer is None else _tokens_of(str(answer)))


def spoilt(token: int, allowed: Mask | None = None) -> int:
    """Return another token. If the grammar allows one, the request goes on."""
    others = [] if allowed is None else [int(each) for each in np.flatnonzero(allowed)[:2] if each != token]
    return others[0] if others else int(token == 1) + 1


def _by_grammar(token: int, chance: int, allowed: Mask) -> int:
    """Return an allowed token that lets the answer end soon, whatever the grammar."""
    if allowed.all() or (allowed[token] and chance % _USUAL_RUN):
        return token
    for each in _preferred():
        if allowed[each]:
            return each
    choices = np.setdiff1d(np.flatnonzero(allowed), _blanks())
    choices = choices if len(choices) else np.flatnonzero(allowed)
    return int(choices[chance % len(choices)]) if len(choices) else token


@functools.cache
def _tokenizer() -> Any:
    import tokenizers

    file = Path(run_spec().model_folder, "tokenizer.json")
    if not file.is_file():
        unsupported("a scripted answer or a grammar, for a model without a tokenizer.json")
    return tokenizers.Tokenizer.from_file(str(file))


@functools.cache
def _end_of_text() -> list[int]:
    end = json.loads(Path(run_spec().model_folder, "tokenizer_config.json").read_text()).get("eos_token")
    return _ids([end["content"] if isinstance(end, dict) else end or ""])


def _ids(tokens: Any) -> list[int]:
    return [each for each in map(_tokenizer().token_to_id, tokens) if each is not None]


@functools.cache
def _preferred() -> list[int]:
    return [*_end_of_text(), *_ids(_CLOSING)]


@functools.cache
def _blanks() -> list[int]:
    """Return the tokens of white space, which JSON allows without end. A byte-level BPE writes it with these signs."""
    return [token for text, token in _tokenizer().get_vocab().items() if not text.strip("ĠĊĉč▁ \n\t\r")]


@functools.lru_cache(256)
def _tokens_of(answer: str) -> list[int]:
    return [*_tokenizer().encode(answer, add_special_tokens=False).ids, *_end_of_text()]
