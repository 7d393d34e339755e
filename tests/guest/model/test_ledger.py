"""The ledger agrees with a dict that holds a whole prefix in each slot. It runs on torch alone, without vLLM."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest
import runtime
from hypothesis import given, settings
from hypothesis import strategies as st

from ascendsim.protocol import oracle
from ascendsim.targets.catalog import DEFAULT_TARGET

pytestmark = pytest.mark.target(DEFAULT_TARGET, group="cli")  # Its runtime has torch.
SHAPE, BLOCK_SIZE = oracle.ModelShape(layers=1, kv_heads=2, head_size=128, vocab_size=1000), 2


@pytest.fixture(scope="module")
def play():
    script = Path(runtime.__file__).with_name("ledger_steps.py")
    command = [sys.executable, script, json.dumps(dataclasses.astuple(SHAPE)), str(BLOCK_SIZE)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=runtime.environment(DEFAULT_TARGET), **pipes) as process:

        def play(*steps):
            print(json.dumps(steps), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield play


@st.composite
def steps(draw):
    """A request takes its first tokens as cached. Few tokens and blocks make both true and false hits common."""
    tokens = draw(st.lists(st.integers(1, 2), min_size=1, max_size=3 * BLOCK_SIZE))
    return tokens, draw(st.integers(0, len(tokens) - 1)), draw(st.permutations([1, 2, 3]))


@settings(max_examples=500)
@given(st.lists(steps(), min_size=1, max_size=5))
def test_a_token_is_right_exactly_if_each_slot_holds_its_own_prefix(play, program):
    slots = {}
    for (tokens, done, table), (token, found) in zip(program, play(*program), strict=True):
        places = [(table[position // BLOCK_SIZE], position % BLOCK_SIZE) for position in range(len(tokens))]
        prefixes = [tokens[: position + 1] for position in range(len(tokens))]
        slots |= zip(places[done:], prefixes[done:], strict=True)
        is_right = [slots.get(place) for place in places] == prefixes
        assert ([token] == oracle.expected_tokens(SHAPE, tokens, [token])) == is_right
        assert len(found) == (not is_right)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (([5, 6, 7, 8, 9], 4, [1, 2, 3]), []),
        (([5, 6, 7, 8, 9], 4, [1, 4, 3]), ["never-written"]),
        (([5, 6, 7, 8, 9], 4, [2, 1, 3]), ["another-position"]),
        (([1, 6, 7, 8, 9], 4, [1, 2, 3]), ["another-request"]),
    ],
)
def test_a_misread_says_what_was_there(play, second, expected):
    assert play(([5, 6, 7, 8], 0, [1, 2]), second)[1][1] == expected
