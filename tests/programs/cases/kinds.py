"""These tests send each kind of request. Each asserts what any real model would do."""

import json

import pytest
from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest
from vllm.sampling_params import StructuredOutputsParams

SMALL = {"enforce_eager": True, "max_model_len": 512, "max_num_seqs": 8}
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "days"],
}


@pytest.fixture(scope="module")
def llm():
    made = LLM("qwen3-tiny", enable_lora=True, max_loras=2, **SMALL)
    yield made
    made.llm_engine.engine_core.shutdown()


def answers(llm, *params, prompt="Plan a trip", **options):
    return [each.outputs[0] for each in llm.generate([prompt] * len(params), list(params), use_tqdm=False, **options)]


def test_grammars(llm):
    grammars = [{"json": SCHEMA}, {"regex": r"\d{3}-[a-f]+"}, {"choice": ["yes", "no"]}]
    params = [SamplingParams(max_tokens=60, structured_outputs=StructuredOutputsParams(**each)) for each in grammars]
    free, plan, code, choice = answers(llm, SamplingParams(max_tokens=9), *params)
    assert json.loads(plan.text).keys() == {"city", "days"}
    assert (code.text[3], choice.text in ("yes", "no"), len(free.token_ids)) == ("-", True, 9)


def test_scripts(llm):
    texts = "Go by train.", "Stay at home!"
    scripted = answers(llm, *(SamplingParams(extra_args={"ascendsim_answer": text}) for text in texts))
    assert [(each.text, each.finish_reason) for each in scripted] == [(text, "stop") for text in texts]


def test_adapters(llm):
    loras, seen = [None, LoRARequest("law", 1, "/adapters/law"), LoRARequest("food", 2, "/adapters/food")], []
    for lora in (*loras, loras):
        count = 3 if lora is loras else 1
        seen += answers(llm, *[SamplingParams(max_tokens=4)] * count, prompt="word " * 300, lora_request=lora)
    texts = [each.text for each in seen]
    assert (len(set(texts)), texts[:3]) == (3, texts[3:])


def test_penalties_and_logprobs(llm):
    options = {"presence_penalty": 0.5, "repetition_penalty": 1.2, "logprobs": 2, "prompt_logprobs": 2}
    [output] = llm.generate("One two three", SamplingParams(max_tokens=3, **options), use_tqdm=False)
    assert (len(output.outputs[0].logprobs), len(output.prompt_logprobs)) == (3, len(output.prompt_token_ids))
