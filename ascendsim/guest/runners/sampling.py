"""The real runner's samplers run on logits that have no values. This module makes them find the oracle's tokens."""

import functools
import importlib
import inspect
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ascendsim.guest.instrument.process_context import run_spec
from ascendsim.guest.instrument.upstream import assign_everywhere, patch, probe
from ascendsim.guest.npu import memory
from ascendsim.guest.npu.device import npu


class Sampling:
    """This class holds the tokens that the sampler must find next."""

    def __init__(self) -> None:
        self.pending: deque[list[int]] = deque()  # The next samples find these tokens, one list each.
        self._last: list[int] = []
        self._choices = 1  # The last reduction, which did not cover the vocabulary, has chosen among so many.

    def attach(self, runner: Any, on_begin: Callable[[], None]) -> None:
        """Model runner V1 samples with argmax. V2 has a Triton kernel for sampling, and one for drafts."""
        self._on_begin = on_begin
        npu.on_argmax = self._fill
        assign_everywhere("gumbel_sample", self._sample, optional=True)
        verifier = probe(runner, "rejection_sampler")
        if isinstance(verifier, torch.nn.Module):
            patch(verifier, "forward", self._verify_with_argmax)
        elif verifier is not None:
            real = importlib.import_module("vllm_ascend.worker.v2.spec_decode.rejection_sampler_utils").rejection_sample
            assign_everywhere(
                "rejection_sample", functools.partial(self._verify, inspect.signature(real)), within="spec_decode"
            )

    def _fill(self, sampled: torch.Tensor, choices: int) -> None:
        """Give an argmax its result. It may take several: one within each rank's logits, then one over the ranks."""
        if npu.scope == "runner":
            self._on_begin()
        is_whole = npu.scope == "runner" and choices >= run_spec().shape.vocab_size
        if is_whole and not self.pending and 0 < sampled.numel() <= len(self._last):
            self.pending.append(self._last)  # A sampler may take both a greedy and a random sample, and then choose.
        # Logits may be padded for other ranks, and then cut again.
        if npu.scope == "runner" and self.pending and 0 < sampled.numel() <= len(self.pending[0]):
            tokens = torch.tensor(self.pending[0][: sampled.numel()])
            memory.host(sampled).view(-1).copy_(tokens // self._choices % choices)
            memory.mark_made_up(sampled, False)
            self._choices *= choices
            if self._choices >= run_spec().shape.vocab_size:
                self._choices, self._last = 1, self.pending.popleft()

    def _sample(self, logits: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        npu.timeline.count("device_ops", "sample")
        sampled = torch.empty(len(logits), dtype=torch.int64, device=logits.device)
        self._fill(sampled, max(run_spec().shape.vocab_size, logits.shape[-1]))
        return sampled

    def _verify_with_argmax(self, verify: Any, metadata: Any, *args: Any, **kwargs: Any) -> Any:
        """Let the target's own rejection sampler run. It samples the bonus tokens first, then the drafts' places."""
        self._on_begin()
        if self.pending:
            tokens = np.array(self.pending.popleft())
            places = map(memory.values, (metadata.bonus_logits_indices, metadata.target_logits_indices))
            self.pending.extend(tokens[each].tolist() for each in places if len(each))
        return verify(metadata, *args, **kwargs)

    def _verify(self, signature: inspect.Signature, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """Accept each request's drafts up to the first wrong one, as greedy rejection sampling does."""
        npu.timeline.count("device_ops", "rejection_sample")
        self._on_begin()
        given = signature.bind_partial(*args, **kwargs).arguments
        ends, drafts = memory.values(given["cu_num_logits"]).tolist(), memory.values(given["draft_sampled"])
        right = self.pending.popleft() if self.pending else [0] * len(given["target_logits"])
        sampled = np.zeros((len(ends) - 1, given["num_speculative_steps"] + 1), np.int64)
        counts = np.zeros(len(sampled), np.int32)
        for row, (start, end) in enumerate(itertools.pairwise(ends)):
            count = next((at for at in range(start + 1, end) if drafts[at] != right[at - 1]), end) - start
            sampled[row, :count], counts[row] = right[start : start + count], count
        return memory.adopt(torch.from_numpy(sampled)), memory.adopt(torch.from_numpy(counts))
