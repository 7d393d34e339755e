"""This module turns a leg into the HTTP request that upstream's example proxy would send."""

from ascendsim.interfaces import Leg
from ascendsim.launch.completions import body_of
from ascendsim.protocol.request_ids import header_id
from ascendsim_backend.messages import Completion

_LETTERS = "abcdefghijklmnopqrstuvwxyz"


def completion(leg: Leg, top_logprobs: int | None, api_key: str | None = None, gap: str = " ") -> Completion:
    """`top_logprobs` is how many of the likeliest tokens to ask log-probabilities for. `gap` stands between words."""
    if leg.images:  # Only the chat API takes them, and it takes no token ids. A letter is one token.
        text = "".join(gap + _LETTERS[token % len(_LETTERS)] for token in leg.prompt)
        path, body = body_of(leg, text, is_chat=True)
    else:
        path, body = body_of(leg, [*leg.prompt, *leg.generated], is_chat=False)
    body |= {"stream": leg.last, "return_token_ids": True}
    body.pop("logprobs", None)
    if top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": top_logprobs} if leg.images else {"logprobs": top_logprobs}
        body["return_tokens_as_token_ids"] = True
    if not leg.last:
        body["min_tokens"] = 1
    body |= leg.transfer_params
    headers = {"Authorization": f"Bearer {api_key}", "X-Request-Id": header_id(leg.request, leg.attempt)}
    if leg.data_parallel_rank is not None:
        headers["X-data-parallel-rank"] = str(leg.data_parallel_rank)
    return Completion(leg.request, path, headers, body)
