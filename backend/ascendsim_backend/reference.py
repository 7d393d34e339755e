"""The oracle of a real backend is the output of one plain instance, for the same requests."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ascendsim.interfaces import Leg

TOP_LOGPROBS = 20  # the most that a server gives by default
# Of a log-probability. Batching alone moves one by up to 5e-6 in float32, and 0.08 in bfloat16.
_TOLERANCES = {"float32": 1e-4, "float16": 0.05, "bfloat16": 0.25}
# The flags that decide what the model computes, or that it fits its devices.
_KEPT = (
    "dtype", "quantization", "-q", "kv-cache-dtype", "hf-overrides", "trust-remote-code", "model-impl", "load-format",
    "tensor-parallel-size", "pipeline-parallel-size", "enable-expert-parallel", "max-model-len", "max-num-seqs",
    "max-num-batched-tokens", "gpu-memory-utilization", "limit-mm-per-prompt", "mm-processor-kwargs", "chat-template",
)  # fmt: skip
_PLAIN = {"enforce-eager": True, "enable-prefix-caching": False}

Logprobs = Mapping[int, float]
Generate = Callable[[Sequence[Leg]], Sequence[tuple[Sequence[int], Sequence[Logprobs]]]]


def plain_args(args: Mapping[str, Any]) -> dict[str, Any]:
    return {flag: args[flag] for flag in _KEPT if flag in args} | _PLAIN


def tolerance(dtype: str, args: Mapping[str, Any]) -> float:
    quantised = args.get("quantization") or args.get("-q")
    return _TOLERANCES.get(dtype, _TOLERANCES["bfloat16"]) * (2 if quantised else 1)


@dataclass
class Case:
    """A case holds one request's output, and how much of it has been compared."""

    instance: str
    leg: Leg
    tokens: Sequence[int]
    logprobs: Sequence[Logprobs]
    expected: list[int] = field(default_factory=list)
    deviations: list[float] = field(default_factory=list)

    def rest(self) -> Leg:
        """Return the leg that asks the plain instance for the tokens that have not been compared yet."""
        done = len(self.expected)
        return replace(self.leg, generated=self.tokens[:done], max_tokens=len(self.tokens) - done)

    def take(self, tokens: Sequence[int], logprobs: Sequence[Logprobs], allowed: float) -> bool:
        """Compare more tokens.

        Return whether the plain instance must go on from our tokens, as it must after a near tie.
        """
        for right, top_logprobs in zip(tokens, logprobs, strict=True):
            index = len(self.expected)
            ours = self.tokens[index]
            theirs = top_logprobs.get(ours, -math.inf)
            self.expected.append(right)
            self.deviations.append(max(abs(self.logprobs[index][ours] - theirs), top_logprobs[right] - theirs))
            if not self.deviations[-1] <= allowed:
                return False
            if ours != right:  # a chat cannot be continued from token ids
                return len(self.expected) < len(self.tokens) and not self.leg.images
        return False


def compare(cases: Sequence[Case], generate: Generate, allowed: float) -> None:
    while cases:
        outputs = generate([case.rest() for case in cases])
        cases = [case for case, output in zip(cases, outputs, strict=True) if case.take(*output, allowed)]
