"""An exception's topic follows from its type and its frames. Its words do not matter."""

import runpy

import pytest

from ascendsim.guest.instrument.topics import topic_of
from ascendsim.protocol import known_messages


@pytest.mark.parametrize(
    ("condition", "topic"),
    [
        ("config.skip_tokenizer_init", "tokenizer"),
        ("config.load_format == 'dummy'", "weight-loader"),
        ("not os.path.exists('/no/such/file')", "missing-file"),
        ("config.num_attention_heads % 5", "model-config"),
        ("config.load_format != 'auto'", None),
    ],
)
def test_the_condition_before_a_raise_gives_the_topic(write, condition, topic):
    source = f"""
import os, types
config = types.SimpleNamespace(skip_tokenizer_init=True, load_format="dummy", num_attention_heads=64)
if {condition}:
    raise ValueError("the tokenizer's dummy heads were not found")
"""
    with pytest.raises(ValueError, match="dummy heads") as raised:
        runpy.run_path(str(write(source, "config.py")))
    assert topic_of(raised.value, [raised.traceback[-1]._rawentry]) == topic


@pytest.mark.parametrize(
    "message", [each for each in vars(known_messages).values() if isinstance(each, known_messages.Message)]
)
def test_each_pattern_finds_its_real_message_and_no_plain_error(message):
    assert message.found_in(message.example)
    assert not message.found_in("list index out of range")


def test_an_error_of_transformers_processor_is_about_the_tokenizer():
    with pytest.raises(TypeError) as raised:
        exec("raise TypeError", {"__name__": "transformers.processing_utils"})
    assert topic_of(raised.value, [raised.traceback[-1]._rawentry]) == "tokenizer"


@pytest.mark.parametrize(
    ("module", "topic"), [("executor.multiproc_executor", "parallel-config"), ("core.sched", None)]
)
def test_an_assertion_of_the_executor_is_about_ranks_and_nodes(module, topic):
    with pytest.raises(AssertionError) as raised:
        exec("assert False", {"__name__": f"vllm.v1.{module}"})
    assert topic_of(raised.value, [raised.traceback[-1]._rawentry]) == topic
