"""This module generates a case from a seed.

A seed has only a few kinds of fault, and often several of each. If every seed had every kind, the gross faults would
end each run before the subtle ones could matter.
"""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from ascendsim.driver.proxy import plan_routes
from ascendsim.fuzz.cases import LONGEST_TOKENS, Case, Size
from ascendsim.protocol.fault_kinds import KINDS
from ascendsim.scenario.cluster import workers_of
from ascendsim.scenario.faults import AnyFault, Fault, Preempt
from ascendsim.scenario.roles import roles_of
from ascendsim.scenario.schema import Arrival, RunnerName, Sampling, Scenario

REQUESTS = 10
_MOST_OUTPUT_TOKENS = 6
_IMAGE_TOKENS = 100
_SIZES: dict[Size, int] = {"as-given": 4, "few-blocks": 4, "one-at-a-time": 2}
_FAULT: TypeAdapter[AnyFault] = TypeAdapter(Fault)


@dataclass(frozen=True)
class ClusterProfile:
    """A cluster profile holds what a few runs without faults have shown about the cluster."""

    pace_s: float  # how long a request takes alone
    per_request: Mapping[str, float]  # how many transfers, pool calls and TCP messages it makes
    sizes: tuple[Size, ...]  # that start


def survey(scenario: Scenario, runner: RunnerName, size: Size) -> Case:
    """Return a case of four requests that share a prefix, and that arrive one after the other."""
    length = min(300, _longest_prompt(scenario))
    lengths = {"input_tokens": length, "output_tokens": 4, "shared_prefix_tokens": length * 9 // 10}
    return Case(0, runner, size, tuple(Arrival.model_validate({"at": 5 * index} | lengths) for index in range(4)))


def draw(scenario: Scenario, runner: RunnerName, cluster: ClusterProfile, seed: int) -> Case:
    """Return the case of a seed. The order of the random draws is part of what a seed means, so keep it."""
    rng = random.Random(f"{seed}/fuzz")
    [size] = rng.choices(cluster.sizes, [_SIZES[size] for size in cluster.sizes])
    arrivals = list(_arrivals(scenario, cluster, rng))
    kinds = _fault_kinds(scenario, cluster, rng)
    generator = _FaultGenerator(rng, scenario, cluster, span_s=arrivals[-1].at + 2 * cluster.pace_s)
    faults = []
    for kind in kinds:
        faults += [_FAULT.validate_python({"kind": kind} | fields) for fields in generator.faults(kind)]
    if any(KINDS[name].excuses_errors for name in kinds) and rng.random() < 0.5:  # does the cluster recover?
        arrivals[-2:] = [each.model_copy(update={"at": round(each.at + 90, 5)}) for each in arrivals[-2:]]
    if preemptions := _preemptions(scenario, seed):  # Only a request that decodes beside another one can give way.
        arrivals[:3] = [
            each.model_copy(update={"at": 0, "output_tokens": _MOST_OUTPUT_TOKENS}) for each in arrivals[:3]
        ]
        faults += preemptions
    sampling, turns, prompt, stream = _kind_of_request(scenario, seed)
    return Case(seed, runner, size, tuple(arrivals), tuple(faults), sampling, turns, prompt, stream)


def _fault_kinds(scenario: Scenario, cluster: ClusterProfile, rng: random.Random) -> list[str]:
    """Draw up to three kinds of fault, from those that can happen in this cluster."""
    present = {*cluster.per_request, None}
    if len({each.host for each in scenario.instances.values()}) > 1:
        present.add("hosts")
    weights = {name: kind.weight for name, kind in KINDS.items() if kind.weight and kind.needs in present}
    count = rng.choice((1, 1, 2, 2, 3))
    drawn = rng.choices(list(weights), list(weights.values()), k=count)
    return list(dict.fromkeys(drawn))


def _preemptions(scenario: Scenario, seed: int) -> list[Preempt]:
    """Draw the instances that find their cache full. A few blocks alone seldom make a short request give way."""
    if random.Random(f"{seed}/preempt").random() > 0.25:
        return []
    decoding = [name for name, role in roles_of(scenario).items() if role.stage in ("decode", "all")]
    return [Preempt(kind="preempt", at=0, instance=name) for name in decoding]


def _kind_of_request(scenario: Scenario, seed: int) -> tuple[Sampling, int, str, bool]:
    """Draw the sampling parameters, the number of turns and the form. Most seeds have plain requests."""
    rng = random.Random(f"{seed}/requests")
    choices: dict[str, Any] = {"temperature": 0.8, "logprobs": 2, "n": 2, "stop_token_ids": tuple(range(200, 264))}
    if all(each.args.get("scheduling-policy") == "priority" for each in scenario.instances.values()):
        choices["priority"] = (2, 1, 0)
    sampling = Sampling(**{key: value for key, value in choices.items() if rng.random() < 0.08})
    turns = 2 if rng.random() < 0.1 and not scenario.workload.images else 1
    if not scenario.has_real_frontend:
        return sampling, turns, "text", True
    sampling = Sampling(**sampling.model_dump(exclude_unset=True, exclude={"logprobs"}))  # Their values are made up.
    return sampling, turns, rng.choice(("text", "token-ids", "chat")), rng.random() < 0.75


def _longest_prompt(scenario: Scenario) -> int:
    """Return the longest prompt that leaves room for the output and the images, in every instance's context."""
    given = [str(each.args.get("max-model-len")) for each in scenario.instances.values()]
    limits = [int(text) for text in given if text.isdecimal()]
    limit = min([LONGEST_TOKENS, *limits])
    return max(1, limit - _MOST_OUTPUT_TOKENS - _IMAGE_TOKENS * scenario.workload.images)


def _arrivals(scenario: Scenario, cluster: ClusterProfile, rng: random.Random) -> Iterator[Arrival]:
    """Draw the requests. Most share one of a few prefixes, and some arrive at the same time."""
    stages = {name: role.stage for name, role in roles_of(scenario).items() if not role.headless}
    routes = list(dict.fromkeys(itertools.islice(plan_routes(stages), 1000))) or [()]
    longest = _longest_prompt(scenario)
    gap_s = cluster.pace_s * rng.choice((0.05, 0.3, 1, 2))
    at = 0.0
    prefixes = [min(longest, 128 * rng.randint(1, 3)) for _ in range(rng.randint(1, 3))]
    for _ in range(REQUESTS):
        prefix = rng.randrange(len(prefixes))
        shared = prefixes[prefix] if rng.random() < 0.85 else 0
        most_own_tokens = rng.choice((128, 128, 384))
        length = min(shared + rng.randint(1, most_own_tokens), longest)
        if rng.random() < 0.3:  # Many bugs show only at the ends of blocks.
            near_block_end = length // 128 * 128 + rng.randint(-1, 1)
            length = min(max(near_block_end, shared, 1), longest)
        output_tokens = rng.randint(1, _MOST_OUTPUT_TOKENS)
        fields: dict[str, Any] = {"at": round(at, 5), "input_tokens": length, "output_tokens": output_tokens}
        if shared:
            fields |= {"shared_prefix_tokens": shared, "prefix": prefix}
        if len(routes) > 1:
            fields["via"] = rng.choice(routes)
        yield Arrival.model_validate(fields)
        if rng.random() < 0.75:
            at += rng.expovariate(1 / gap_s)


@dataclass(frozen=True)
class _FaultGenerator:
    """This class draws the faults of one case, with times and counts that suit its cluster."""

    rng: random.Random
    scenario: Scenario
    cluster: ClusterProfile
    span_s: float  # in which requests are in flight

    def faults(self, kind: str) -> list[dict[str, Any]]:
        """Draw the fields of one or more faults of this kind."""
        rng, pace_s = self.rng, self.cluster.pace_s
        instance = rng.choice(list(self.scenario.instances))
        timed = {"at": round(rng.uniform(0, self.span_s), 5)}
        match kind:
            case "abort":
                requests = rng.sample(range(REQUESTS), rng.randint(1, 6))
                return [self._abort(request) for request in sorted(requests)]
            case "thread-switches":
                return [{"chance": rng.choice((0.02, 0.1, 0.3))}]
            case "kill":
                restart = {"restart_after": 2} if rng.random() < 0.25 else {}
                return [timed | {"instance": instance} | restart]
            case "slow-worker":
                worker = rng.randrange(workers_of(self.scenario.instances[instance].args))
                slow = {"worker": worker, "seconds": self._seconds(pace_s, 20 * pace_s), "factor": rng.choice((3, 30))}
                return [timed | {"instance": instance} | slow]
            case "store-full":
                return [timed | {"seconds": self._seconds(pace_s, 10 * pace_s)}]
            case "partition":  # shorter than it takes a pool's master to give a client up
                return [timed | {"instance": instance, "seconds": self._seconds(pace_s, 8)}]
        counted = str(KINDS[kind].counts)
        most = max(3, round(self.cluster.per_request.get(counted, 0) * REQUESTS * 0.7))
        nths = rng.sample(range(1, most + 1), rng.randint(1, 3))
        return [{"nth": nth} | self._extent(kind) for nth in sorted(nths)]

    def _abort(self, request: int) -> dict[str, Any]:
        seen, rng = self.cluster.per_request, self.rng
        stages = ["queued", "prefill", "decode"]
        if "transfer" in seen:
            stages += ["handoff"] * 2
        if "transfer" in seen or "pool-lookup" in seen:
            stages += ["kv-load"] * 3
        after = {"after": self._seconds(self.cluster.pace_s / 200, self.cluster.pace_s)} if rng.random() < 0.5 else {}
        return {"request": request, "during": rng.choice(stages)} | after

    def _extent(self, kind: str) -> dict[str, Any]:
        """Draw how severe a counted fault is: the share of a partial transfer, or a delay."""
        if kind == "transfer-partial":
            return {"share": round(self.rng.uniform(0.1, 0.9), 2)}
        if kind == "transfer-delay" and self.rng.random() < 0.1:  # past Mooncake's time-out, so the data lands late
            return {"seconds": round(30 + self._seconds(self.cluster.pace_s / 20, 5 * self.cluster.pace_s), 5)}
        pace_s = self.cluster.pace_s
        return {"seconds": self._seconds(pace_s / 4, 20 * pace_s)} if kind.endswith("delay") else {}

    def _seconds(self, low: float, high: float) -> float:
        """Draw a duration. Every order of magnitude is equally likely."""
        return float(f"{math.exp(self.rng.uniform(math.log(low), math.log(high))):.2g}")
