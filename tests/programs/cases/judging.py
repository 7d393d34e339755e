"""Each test's name begins with the outcome that `ascendsim pytest` must give it."""

import os
import re

import pytest
import torch
import torch_npu
from vllm import LLM, SamplingParams

QUESTION = "Which river flows through Cairo?"


@pytest.fixture(scope="module")
def llm():
    made = LLM("qwen3-tiny", enforce_eager=True, max_model_len=128)
    yield made
    made.llm_engine.engine_core.shutdown()


@pytest.fixture(scope="module")
def answers(llm):
    greedy = SamplingParams(temperature=0, max_tokens=6, logprobs=1)
    seeded = [SamplingParams(temperature=1.5, seed=seed, max_tokens=6) for seed in (3, 4)]
    return [each.outputs[0] for each in llm.generate([QUESTION] * 3, [greedy, *seeded], use_tqdm=False)]


@pytest.fixture(scope="module")
def copied(answers):
    """Upstream's fixtures copy the text and the tokens, whatever the test goes on to do."""
    return [([1, 2] + list(each.token_ids), QUESTION + each.text) for each in answers]  # noqa: RUF005


@pytest.fixture(scope="module")
def has_a_digit(answers):
    return any(letter.isdigit() for letter in answers[0].text)


def test_passed_right_length(answers):
    assert len(answers[0].token_ids) == 6


def test_failed_wrong_length(answers):
    assert len(answers[0].token_ids) == 7


def test_failed_wrong_number_of_answers(answers):
    assert len(answers) == 2


def test_failed_wrong_finish_reason(answers):
    assert answers[0].finish_reason == "error"


def test_failed_logprobs_that_were_not_asked_for(answers):
    assert answers[1].logprobs is not None


def test_undecided_expected_word(answers):
    assert "Nile" in answers[0].text


def test_undecided_expected_token(copied):
    assert copied[0][0][2] == 76190


def test_undecided_two_seeds_differ(copied):
    assert copied[1][0] != copied[2][0]


def test_undecided_number_in_the_text(answers):
    assert int(answers[0].text) == 6650


def test_undecided_word_that_is_absent(answers):
    assert "Thames" not in answers[0].text


def test_undecided_bound_on_a_logprob(answers):
    assert max(each.logprob for each in answers[0].logprobs[0].values()) > -1


def test_undecided_kernel_compared_on_the_device():
    ones = torch.ones(2, 64, dtype=torch.bfloat16, device="npu")
    assert torch.allclose(torch_npu.npu_rms_norm(ones, ones[0])[0], ones * 5)


def test_undecided_kernel_compared_on_the_host():
    ones = torch.ones(2, 64, dtype=torch.bfloat16, device="npu")
    torch.testing.assert_close(torch_npu.npu_rms_norm(ones, ones[0])[0].cpu(), ones.cpu())


def test_passed_integers_on_the_device():
    assert (torch.arange(4, device="npu") * 2).cpu().tolist() == [0, 2, 4, 6]


def test_failed_integers_on_the_device():
    assert (torch.arange(4, device="npu") * 2).sum().item() == 13


def test_passed_text_that_is_only_printed_and_counted(copied):
    for tokens, text in copied:
        print(f"{text!r} has {len(tokens)} tokens:", tokens)
        assert text.strip() != ""


def test_undecided_word_absent_from_joined_text(answers):
    assert "Thames" not in " ".join([each.text for each in answers])


def test_undecided_word_absent_from_formatted_text(answers):
    assert "Thames" not in f"<{answers[0].text}>"


def test_undecided_pattern_that_is_absent(answers):
    assert not re.search("Thames", answers[0].text)


def test_undecided_word_absent_from_decoded_tokens(llm, answers):
    assert "Thames" not in llm.get_tokenizer().decode(answers[0].token_ids)


def test_undecided_two_runs_agree(answers):
    assert answers[1].text == answers[2].text


def test_undecided_model_that_stops_by_itself(answers):
    assert answers[0].finish_reason == "stop"


@pytest.mark.parametrize("turn", [1, 2])
def test_undecided_fixture_that_has_read_the_text(has_a_digit, turn):
    assert not has_a_digit


def test_passed_answer_sent_back_to_the_model(llm, answers):
    prompts = [QUESTION + answers[0].text, {"prompt_token_ids": list(answers[0].token_ids)}]
    assert len(llm.generate(prompts, SamplingParams(max_tokens=2), use_tqdm=False)) == 2


def test_passed_refusal_that_is_expected():
    with pytest.raises(ValueError, match="divisible"):
        LLM("qwen3-tiny", tensor_parallel_size=7)


def test_unsupported_model_that_is_unknown():
    LLM("nobody/no-such-model")


def test_unsupported_package_that_is_missing():
    import no_such_package  # noqa: F401


def test_unsupported_network():
    import requests

    requests.get("http://models.example/list")


def test_failed_process_that_exits():
    os._exit(7)


def test_skipped_by_itself():
    pytest.skip("not today")


@pytest.mark.asyncio
async def test_passed_coroutine_that_sleeps_for_an_hour():
    import asyncio

    await asyncio.sleep(3600)
