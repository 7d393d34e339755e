"""Draws a workload's requests from the seed, one at a time."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ascendsim.events import to_ns
from ascendsim.scenario.schema import Workload


@dataclass(frozen=True)
class Request:
    number: int
    arrival_ns: int  # after the cluster is ready
    prompt: list[int]
    max_tokens: int
    prefix: str
    prefix_tokens: int
    images: tuple[str, ...] = ()  # a seed for each


def draw_requests(workload: Workload, vocabulary: range, seed: int) -> Iterator[Request]:
    rng = random.Random(f"{seed}/workload")
    arrival_s, shared = 0.0, workload.shared_prefix_tokens
    for number in range(workload.requests):
        # In turn, and each lap starts one further on, so that instances that also take turns all meet each prefix.
        prefix = str((number + number // workload.prefixes) % workload.prefixes)
        own = rng.randint(*workload.input_tokens) - shared
        prompt = _tokens(f"{seed}/prefix/{prefix}", shared, vocabulary) + _tokens(f"{seed}/{number}", own, vocabulary)
        images = tuple(f"{seed}/{number}/{index}" for index in range(workload.images))
        yield Request(number, to_ns(arrival_s), prompt, rng.randint(*workload.output_tokens), prefix, shared, images)
        if workload.rate:
            arrival_s += rng.expovariate(workload.rate)


def _tokens(seed: str, count: int, vocabulary: range) -> list[int]:
    # Python promises the same stream in every release, and NumPy does not.
    tokens: list[int] = (
        np.frombuffer(random.Random(seed).randbytes(4 * count), "<u4") % len(vocabulary) + vocabulary.start
    ).tolist()
    return tokens
