"""This module refuses sizes that no deployment has. A run would list their ranks or blocks, and never end."""

import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from ascendsim.scenario.cluster import size_of
from ascendsim.scenario.schema import Scenario, source_of

_REPLICAS, _RANKS, _TOKENS = 4096, 1024, 1 << 24
_MOST_WORKERS = 16_384  # of one data-parallel group
_FLAGS = {
    **dict.fromkeys(("data-parallel-size", "data-parallel-size-local"), _REPLICAS),
    **dict.fromkeys(("data-parallel-rank", "data-parallel-start-rank"), _REPLICAS),
    **dict.fromkeys(("tensor-parallel-size", "pipeline-parallel-size"), _RANKS),
    **dict.fromkeys(("prefill-context-parallel-size", "-pcp", "decode-context-parallel-size", "-dcp"), _RANKS),
    **dict.fromkeys(("nnodes", "node-rank", "api-server-count", "-asc", "max-loras"), _RANKS),
    **dict.fromkeys(("max-model-len", "max-num-batched-tokens", "block-size"), _TOKENS),
    **dict.fromkeys(("max-num-seqs", "max-cudagraph-capture-size", "cudagraph-capture-sizes"), 65_536),
    "num-gpu-blocks-override": 4_000_000,
}
# These are keys of a flag's JSON, at any depth.
_KEYS = {
    **dict.fromkeys(("dp_size", "kv_parallel_size", "num_redundant_experts"), _REPLICAS),
    **dict.fromkeys(("tp_size", "pp_size", "pcp_size", "dcp_size", "num_speculative_tokens"), _RANKS),
    **dict.fromkeys(("max_cudagraph_capture_size", "cudagraph_capture_sizes"), 65_536),
    "max_model_len": _TOKENS,
}
_GROUP = ("data-parallel-size", "tensor-parallel-size", "pipeline-parallel-size", "prefill-context-parallel-size")
_NUMBER = re.compile(r"\s*(\+?\d[\d_]*(?:\.\d+)?)([kmgt]?)\s*", re.I)  # vLLM takes 128k for a length.
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


class Oversize(NamedTuple):
    """This describes a flag whose value is too large to simulate."""

    flag: str
    problem: str
    remedy: str = "Correct the number. docs/scenarios.md lists the limits."


def check_sizes(scenario: Scenario) -> None:
    for name, instance in scenario.instances.items():
        for flag, problem, remedy in oversizes(instance.args):
            raise source_of(scenario).error(("instances", name, "args", flag), problem, remedy)


def oversizes(args: Mapping[str, Any]) -> Iterator[Oversize]:
    """List the flags of one instance whose sizes are past a limit."""
    for flag, value in args.items():
        spelling = flag if flag.startswith("-") else f"--{flag}"
        limit = _limit_of(flag)
        if limit and _exceeds(value, limit):
            yield Oversize(flag, f"{spelling} is past ascendsim's limit of {limit:,}")
        for key, inner in _keys_in(value):
            if key in _KEYS and _exceeds(inner, _KEYS[key]):
                yield Oversize(flag, f"{key} in {spelling} is past ascendsim's limit of {_KEYS[key]:,}")
    workers = math.prod(size_of(args.get(flag)) for flag in _GROUP)
    if workers > _MOST_WORKERS:
        largest = max(_GROUP, key=lambda flag: size_of(args.get(flag)))
        problem = f"the parallel sizes multiply to {workers:,} workers, past ascendsim's limit of {_MOST_WORKERS:,}"
        yield Oversize(largest, problem)


def _limit_of(flag: str) -> int | None:
    """Return a flag's limit. vLLM also takes the start of a flag's name, such as --tensor-parallel."""
    return _FLAGS.get(flag) or next((limit for name, limit in _FLAGS.items() if name.startswith(flag)), None)


def _exceeds(value: object, limit: int) -> bool:
    if isinstance(value, list):
        return any(_exceeds(each, limit) for each in value)
    if isinstance(value, int | float):
        return value > limit
    number = _NUMBER.fullmatch(str(value))
    if number is None:
        return False  # The target's own parser refuses it.
    return Decimal(number[1].replace("_", "")) > Decimal(limit) / _FACTORS[number[2].lower()]


def _keys_in(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _keys_in(inner)
