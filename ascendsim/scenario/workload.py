"""This module yields a workload's requests. They are drawn from the seed, or replayed from a trace."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ascendsim.events import to_ns
from ascendsim.protocol.oracle import Sample
from ascendsim.scenario.schema import Scenario, Workload, source_of
from ascendsim.scenario.traces import BLOCK_TOKENS, Row, read_trace

# A run with more output is long. Its sample has at least that much output, and so many tokens with the prompts.
_CHECKED_OUTPUT, _SPARSE_TOKENS = 10_000, 64_000
_USUAL_BLOCK, _MOST_EQUAL_RESTS = 128, 64


@dataclass(frozen=True)
class Request:
    number: int
    arrival_ns: int  # after the cluster is ready
    prompt: list[int]
    max_tokens: int
    prefix: str
    prefix_tokens: int
    images: tuple[str, ...] = ()  # a seed for each
    via: tuple[str, ...] = ()
    sampling: Mapping[str, Any] = field(default_factory=dict)
    priority: int = 0
    later_turns: tuple[tuple[int, list[int]], ...] = ()  # the number and the new tokens of each

    @property
    def continued_as(self) -> str:
        """Return the name of the prefix that this whole prompt is for the next turn, if there is one."""
        return f"turn after {self.number}" if self.later_turns else ""

    def next_turn(self, output: Sequence[int]) -> "Request":
        (number, new), *later = self.later_turns
        prompt, prefix = [*self.prompt, *output, *new], (self.continued_as, len(self.prompt))
        return Request(number, 0, prompt, self.max_tokens, *prefix, (), (), self.sampling, self.priority, tuple(later))


@dataclass(frozen=True)
class Traffic:
    count: int
    requests: Iterator[Request]
    sample: Sample
    vocabulary: range


def plan_traffic(scenario: Scenario, vocabulary: range, *, simulated: bool = True) -> Traffic:
    workload, seed = scenario.workload, scenario.seed
    if workload.trace:
        limit = workload.requests if "requests" in workload.model_fields_set else None
        rows = read_trace(source_of(scenario).path("workload.trace", workload.trace), limit)
        count, requests = len(rows), _replayed(rows, vocabulary, seed)
        prompts, output = sum(row.input_tokens for row in rows), sum(row.output_tokens for row in rows)
    elif listed := workload.arrivals:
        count, requests = workload.count, _listed(workload, vocabulary, seed)
        prompts, output = sum(each.input_tokens for each in listed), sum(each.output_tokens for each in listed)
    else:
        count, requests = workload.requests, draw_requests(workload, vocabulary, seed)
        prompts, output = count * sum(workload.input_tokens) // 2, count * sum(workload.output_tokens) // 2
    requests, copies = _varied(requests, count, workload, vocabulary, seed), workload.sampling.n * workload.turns
    extra = sum((each.turns or workload.turns) - workload.turns for each in workload.arrivals[:count])
    count, prompts, output = count * copies + extra * workload.sampling.n, prompts * copies, output * copies
    drafting = any(flag.startswith("spec") for instance in scenario.instances.values() for flag in instance.args)
    # The real runner hashes every request anyway, and a draft is accepted only if its hash is right.
    everyone = simulated and (scenario.runner == "real" or drafting or scenario.has_real_frontend)
    shared = workload.shared_prefix_tokens or workload.arrivals or (workload.trace and any(row.blocks for row in rows))
    shared = shared or copies > 1 or workload.fill_cache
    if everyone or workload.verify is not None or output <= _CHECKED_OUTPUT:
        share = 1.0 if everyone or workload.verify is None else min(workload.verify, 1)
        return Traffic(count, requests, Sample(share, seed, bool(shared)), vocabulary)
    share = max(_CHECKED_OUTPUT / output, 2 / count, _SPARSE_TOKENS / (prompts + output) if simulated else 0)
    return Traffic(count, requests, Sample(min(share, 1), seed, bool(shared), sparse=simulated), vocabulary)


def _varied(
    requests: Iterator[Request], count: int, workload: Workload, vocabulary: range, seed: int
) -> Iterator[Request]:
    """Add the sampling parameters, the copies and the later turns. The given requests keep their numbers."""
    sampling, priorities = workload.sampling, itertools.cycle(workload.sampling.priority or [0])
    params = sampling.model_dump(mode="json", exclude_defaults=True, exclude={"n", "priority"})
    for request, priority in zip(requests, priorities, strict=False):
        listed = workload.arrivals[request.number : request.number + 1]
        rounds = range(next((each.turns for each in listed), None) or workload.turns)
        for copy in range(sampling.n):
            number, *later = (request.number + count * (copy + sampling.n * turn) for turn in rounds)
            length = max(1, len(request.prompt) - request.prefix_tokens)
            turns = tuple((each, drawn_tokens(f"{seed}/{each}", length, vocabulary)) for each in later)
            yield replace(request, number=number, sampling=params, priority=priority, later_turns=turns)


def draw_requests(workload: Workload, vocabulary: range, seed: int) -> Iterator[Request]:
    rng, shared = random.Random(f"{seed}/workload"), workload.shared_prefix_tokens
    maker = _Maker(workload, vocabulary, seed)
    for number, arrival_s in enumerate(_arrivals_s(workload, seed)):
        # In turn, and each lap starts one further on, so that instances that also take turns all meet each prefix.
        prefix = str((number + number // workload.prefixes) % workload.prefixes)
        lengths = rng.randint(*workload.input_tokens), shared, rng.randint(*workload.output_tokens)
        yield maker.request(number, arrival_s, prefix, lengths)


def _listed(workload: Workload, vocabulary: range, seed: int) -> Iterator[Request]:
    maker = _Maker(workload, vocabulary, seed)
    for number, each in enumerate(workload.arrivals[: workload.count]):
        lengths = each.input_tokens, each.shared_prefix_tokens, each.output_tokens
        prefix = f"{each.prefix}/{each.shared_prefix_tokens}"  # so that equal names mean equal tokens
        yield replace(maker.request(number, each.at, prefix, lengths), via=each.via)


class _Maker:
    """A maker draws prompts. Some are equal in a later block and differ in an earlier one.

    So a cache key that is not chained to its prefix gives wrong KV. No request can rightly reuse more than its prefix.
    """

    def __init__(self, workload: Workload, vocabulary: range, seed: int) -> None:
        self._images, self._vocabulary, self._seed = workload.images, vocabulary, seed
        self._uses: Counter[str] = Counter()  # of each prefix
        self._first_users: list[int] = []  # Each of these requests was the first to have that turn at a prefix.
        self._has_echoed = False

    def request(self, number: int, arrival_s: float, prefix: str, lengths: tuple[int, int, int]) -> Request:
        total, shared, output = lengths
        name = prefix.partition("/")[0]
        prompt = drawn_tokens(f"{self._seed}/prefix/{name}", shared, self._vocabulary)
        owner = self._owner_of_the_rest(name, number) if shared else number
        if owner == number and self._uses[name] > 1 and not self._has_echoed and _can_echo(shared, total):
            self._has_echoed = True  # Only one request does that, or they would share more than the prefix.
            period = shared - shared % _USUAL_BLOCK
            prompt += itertools.islice(itertools.cycle(prompt[-period:]), total - shared)
        else:
            prompt += drawn_tokens(f"{self._seed}/{owner}", total - shared, self._vocabulary)
        pictures = tuple(f"{self._seed}/{number}/{index}" for index in range(self._images))
        return Request(number, to_ns(arrival_s), prompt, output, prefix, shared, pictures)

    def _owner_of_the_rest(self, prefix: str, number: int) -> int:
        """Return the request whose tokens follow the prefix. Requests with the same turn at their prefixes share it."""
        turn = self._uses[prefix]
        self._uses[prefix] += 1
        if turn == len(self._first_users) < _MOST_EQUAL_RESTS:
            self._first_users.append(number)
        return self._first_users[turn] if turn < _MOST_EQUAL_RESTS else number


def _can_echo(shared: int, total: int) -> bool:
    """Return whether a whole block of the prefix can be repeated after it."""
    return shared >= _USUAL_BLOCK and (total - 1) // _USUAL_BLOCK > -(-shared // _USUAL_BLOCK)


def _arrivals_s(workload: Workload, seed: int) -> Iterator[float]:
    """As in `vllm bench serve`, the gaps are scaled so that their mean is exactly that of the rate."""

    def gaps() -> Iterator[float]:
        rng = random.Random(f"{seed}/arrivals")
        return (rng.expovariate(1) for _ in range(workload.requests))

    scale, arrival_s = workload.requests / (workload.rate or math.inf) / sum(gaps()), 0.0
    for gap in gaps():
        yield arrival_s
        arrival_s += gap * scale


def _replayed(rows: list[Row], vocabulary: range, seed: int) -> Iterator[Request]:
    for number, row in enumerate(rows):
        blocks = row.blocks[: -(-row.input_tokens // BLOCK_TOKENS)]
        prompt = [
            token for block in blocks for token in drawn_tokens(f"{seed}/block/{block}", BLOCK_TOKENS, vocabulary)
        ]
        prompt += drawn_tokens(f"{seed}/{number}", max(0, row.input_tokens - len(prompt)), vocabulary)
        yield Request(number, to_ns(row.time_s - rows[0].time_s), prompt[: row.input_tokens], row.output_tokens, "", 0)


def drawn_tokens(seed: str, count: int, vocabulary: range) -> list[int]:
    # Python promises the same stream in every release, and NumPy does not.
    drawn = np.frombuffer(random.Random(seed).randbytes(4 * count), "<u4")
    tokens: list[int] = (drawn % len(vocabulary) + vocabulary.start).tolist()
    return tokens
