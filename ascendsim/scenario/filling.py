"""This module plans the conversations of `workload.fill_cache`, which keep a small KV cache full over several turns."""

from collections import Counter
from dataclasses import dataclass

from ascendsim.scenario.cluster import replicas_of
from ascendsim.scenario.roles import roles_of
from ascendsim.scenario.schema import Scenario
from ascendsim.scenario.workload import Request, drawn_tokens

# The small cache holds so many of the longest request. It is no whole number, because no real cache fits exactly.
CACHED_REQUESTS = 2.7
_CONVERSATIONS_PER_ENGINE = 6


@dataclass(frozen=True)
class Turn:
    """A turn is one request of a conversation, given by the lengths of its input and its output."""

    input_tokens: int
    output_tokens: int
    is_evicted: bool = False  # Before this turn, the prefix cache is emptied, as other users' requests would do.


# The lengths suit vllm-ascend's usual block of 128 tokens.
_TURNS = (
    Turn(511, 3, is_evicted=True),  # Each answer needs one more block, so one may preempt another.
    Turn(876, 2, is_evicted=True),  # Each loads a short prefix from a pool, and then needs more blocks than it has.
    Turn(890, 2),  # This turn adds no whole block, so there is nothing new to save.
)
_LONGEST_TOKENS = max(turn.input_tokens + turn.output_tokens for turn in _TURNS)
_SHORTEST_CONTEXT = 64


def count_conversations(scenario: Scenario) -> int:
    """Return how many conversations it takes to fill every engine of the widest stage."""
    if not scenario.workload.fill_cache:
        return 0
    engines: Counter[str] = Counter()
    for name, role in roles_of(scenario).items():
        instance = scenario.instances[name]
        if not instance.configure_only:
            engines[role.stage] += replicas_of(instance.args)
    return _CONVERSATIONS_PER_ENGINE * max(engines.values(), default=0)


def plan_turns(max_model_len: int) -> list[Turn]:
    """Return the turns, shortened to fit the context. There are none if the context is too short for a conversation."""
    if max_model_len < _SHORTEST_CONTEXT:
        return []
    if max_model_len >= _LONGEST_TOKENS:
        return list(_TURNS)
    share = (max_model_len - _TURNS[0].output_tokens) / _LONGEST_TOKENS
    return [Turn(int(turn.input_tokens * share), turn.output_tokens, turn.is_evicted) for turn in _TURNS]


def request_of(turn: Turn, conversation: int, number: int, vocabulary: range, seed: int) -> Request:
    """Return one turn of a conversation. Its prompt begins with the prompt of the turn before."""
    whole = drawn_tokens(f"{seed}/conversation/{conversation}", _LONGEST_TOKENS, vocabulary)
    return Request(number, 0, whole[: turn.input_tokens], turn.output_tokens, "", 0)
