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

_CHECKED_OUTPUT = 10_000  # A run with more output tokens checks only a sample, with at least this much output.
_SPARSE_TOKENS = 64_000  # In a simulated run, that sample also has at least this many tokens, with the prompts.
_USUAL_BLOCK = 128
_MOST_EQUAL_RESTS = 64


@dataclass(frozen=True)
class Request:
    """This is one request of a workload, with its arrival time and the token ids of its prompt."""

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
    adapter: str = ""
    tools: bool = False
    later_turns: tuple[tuple[int, list[int]], ...] = ()  # the number and the new tokens of each

    @property
    def continued_as(self) -> str:
        """Return the name of the prefix that this whole prompt is for the next turn, if there is one."""
        return f"turn after {self.number}" if self.later_turns else ""

    def next_turn(self, output: Sequence[int]) -> "Request":
        """Return the conversation's next request. Its prompt is this prompt, then `output`, then new tokens."""
        (number, new), *later = self.later_turns
        return Request(
            number=number,
            arrival_ns=0,
            prompt=[*self.prompt, *output, *new],
            max_tokens=self.max_tokens,
            prefix=self.continued_as,
            prefix_tokens=len(self.prompt),
            sampling=self.sampling,
            priority=self.priority,
            adapter=self.adapter,
            later_turns=tuple(later),
        )


@dataclass(frozen=True)
class Traffic:
    """The traffic is all the requests of a run, and the sample of them whose tokens are checked."""

    count: int
    requests: Iterator[Request]
    sample: Sample
    vocabulary: range


def plan_traffic(scenario: Scenario, vocabulary: range, *, simulated: bool = True) -> Traffic:
    """Return the scenario's requests. They come from its trace, from its `arrivals`, or from its seed."""
    workload, seed = scenario.workload, scenario.seed
    trace_has_prefixes = False
    if workload.trace:
        limit = workload.requests if "requests" in workload.model_fields_set else None
        rows = read_trace(source_of(scenario).path("workload.trace", workload.trace), limit)
        count = len(rows)
        requests = _replayed(rows, vocabulary, seed)
        prompts = sum(row.input_tokens for row in rows)
        output = sum(row.output_tokens for row in rows)
        trace_has_prefixes = any(row.blocks for row in rows)
    elif workload.arrivals:
        count = workload.count
        requests = _listed(workload, vocabulary, seed)
        prompts = sum(each.input_tokens for each in workload.arrivals)
        output = sum(each.output_tokens for each in workload.arrivals)
    else:
        count = workload.requests
        requests = draw_requests(workload, vocabulary, seed)
        prompts = count * sum(workload.input_tokens) // 2
        output = count * sum(workload.output_tokens) // 2

    requests = _varied(requests, count, workload, vocabulary, seed)
    copies = workload.sampling.n * workload.turns
    extra_turns = sum((each.turns or workload.turns) - workload.turns for each in workload.arrivals[:count])
    count = count * copies + extra_turns * workload.sampling.n
    shared = bool(
        workload.shared_prefix_tokens or workload.arrivals or trace_has_prefixes or copies > 1 or workload.fill_cache
    )
    sample = _sample(scenario, count, prompts * copies, output * copies, shared=shared, simulated=simulated)
    return Traffic(count, requests, sample, vocabulary)


def _sample(scenario: Scenario, count: int, prompts: int, output: int, *, shared: bool, simulated: bool) -> Sample:
    """Choose the share of the requests whose tokens are checked. `prompts` and `output` count the tokens of all."""
    verify, seed = scenario.workload.verify, scenario.seed
    drafting = any(flag.startswith("spec") for instance in scenario.instances.values() for flag in instance.args)
    # The real runner hashes every request anyway, and a draft is accepted only if its hash is right.
    if simulated and (scenario.runner == "real" or drafting or scenario.has_real_frontend):
        return Sample(1.0, seed, shared)
    if verify is not None:
        return Sample(min(verify, 1), seed, shared)
    if output <= _CHECKED_OUTPUT:
        return Sample(1.0, seed, shared)
    share = max(_CHECKED_OUTPUT / output, 2 / count)
    if simulated:
        share = max(share, _SPARSE_TOKENS / (prompts + output))
    return Sample(min(share, 1), seed, shared, sparse=simulated)


def _varied(
    requests: Iterator[Request], count: int, workload: Workload, vocabulary: range, seed: int
) -> Iterator[Request]:
    """Add the sampling parameters, the copies and the later turns. The given requests keep their numbers."""
    sampling = workload.sampling
    priorities = itertools.cycle(sampling.priority or [0])
    params = sampling.model_dump(mode="json", exclude_defaults=True, exclude={"n", "priority"})
    adapters = itertools.cycle(workload.adapters or [None])
    for drawn, priority, adapter in zip(requests, priorities, adapters, strict=False):
        # A request can reuse only the KV of its own adapter.
        request = replace(drawn, adapter=adapter, prefix=f"{drawn.prefix} of {adapter}") if adapter else drawn
        listed = workload.arrivals[request.number : request.number + 1]
        own_turns = listed[0].turns if listed else None
        rounds = range(own_turns or workload.turns)
        for copy in range(sampling.n):
            number, *later = (request.number + count * (copy + sampling.n * turn) for turn in rounds)
            length = max(1, len(request.prompt) - request.prefix_tokens)
            turns = tuple((each, drawn_tokens(f"{seed}/{each}", length, vocabulary)) for each in later)
            yield replace(request, number=number, sampling=params, priority=priority, later_turns=turns)


def draw_requests(workload: Workload, vocabulary: range, seed: int) -> Iterator[Request]:
    rng = random.Random(f"{seed}/workload")
    shared = workload.shared_prefix_tokens
    maker = _Maker(workload, vocabulary, seed)
    for number, arrival_s in enumerate(_arrivals_s(workload, seed)):
        # Requests take the prefixes in turn, and each lap starts one prefix later. So every instance gets every
        # prefix, even if the instances also take turns.
        prefix = str((number + number // workload.prefixes) % workload.prefixes)
        lengths = rng.randint(*workload.input_tokens), shared, rng.randint(*workload.output_tokens)
        yield maker.request(number, arrival_s, prefix, lengths)


def _listed(workload: Workload, vocabulary: range, seed: int) -> Iterator[Request]:
    """Yield the requests that `workload.arrivals` lists."""
    maker = _Maker(workload, vocabulary, seed)
    for number, each in enumerate(workload.arrivals[: workload.count]):
        lengths = each.input_tokens, each.shared_prefix_tokens, each.output_tokens
        prefix = f"{each.prefix}/{each.shared_prefix_tokens}"  # so that equal names mean equal tokens
        yield replace(maker.request(number, each.at, prefix, lengths, each.images), via=each.via, tools=each.tools)


class _Maker:
    """A maker draws prompts. Some are equal in a later block and differ in an earlier one.

    So a cache key that is not chained to its prefix gives wrong KV. No request can rightly reuse more than its prefix.
    """

    def __init__(self, workload: Workload, vocabulary: range, seed: int) -> None:
        self._images = workload.images
        self._vocabulary = vocabulary
        self._seed = seed
        self._uses: Counter[str] = Counter()  # of each prefix
        self._first_users: list[int] = []  # Each of these requests was the first to have that turn at a prefix.
        self._has_echoed = False

    def request(
        self, number: int, arrival_s: float, prefix: str, lengths: tuple[int, int, int], images: int | None = None
    ) -> Request:
        """Make one request. `lengths` counts the tokens of the whole prompt, of its prefix and of the output."""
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
        pictures = tuple(
            f"{self._seed}/{number}/{index}" for index in range(self._images if images is None else images)
        )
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
    """Yield the arrival times. As in `vllm bench serve`, the gaps are scaled to give exactly the rate."""

    def gaps() -> Iterator[float]:
        rng = random.Random(f"{seed}/arrivals")
        return (rng.expovariate(1) for _ in range(workload.requests))

    total_s = workload.requests / (workload.rate or math.inf)
    scale = total_s / sum(gaps())
    arrival_s = 0.0
    for gap in gaps():
        yield arrival_s
        arrival_s += gap * scale


def _replayed(rows: list[Row], vocabulary: range, seed: int) -> Iterator[Request]:
    """Yield a request for each row of a trace. Equal block ids give equal tokens."""
    for number, row in enumerate(rows):
        blocks = row.blocks[: -(-row.input_tokens // BLOCK_TOKENS)]
        prompt: list[int] = []
        for block in blocks:
            prompt += drawn_tokens(f"{seed}/block/{block}", BLOCK_TOKENS, vocabulary)
        prompt += drawn_tokens(f"{seed}/{number}", max(0, row.input_tokens - len(prompt)), vocabulary)
        yield Request(number, to_ns(row.time_s - rows[0].time_s), prompt[: row.input_tokens], row.output_tokens, "", 0)


def drawn_tokens(seed: str, count: int, vocabulary: range) -> list[int]:
    """Return random token ids that depend only on the arguments."""
    # Python promises the same stream in every release, and NumPy does not.
    drawn = np.frombuffer(random.Random(seed).randbytes(4 * count), "<u4")
    tokens: list[int] = (drawn % len(vocabulary) + vocabulary.start).tolist()
    return tokens
