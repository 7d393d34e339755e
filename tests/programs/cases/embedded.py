"""This program embeds its own prompts with transformers, and sends each twice."""

import sys

import torch
from transformers import AutoModelForCausalLM
from vllm import LLM, SamplingParams

llm = LLM("qwen3-tiny", enable_prompt_embeds=True, enforce_eager=True, max_model_len=2048, max_num_batched_tokens=256)
model = AutoModelForCausalLM.from_pretrained("qwen3-tiny")
embed = model.get_input_embeddings()
prompts = [{"prompt_embeds": embed(torch.arange(first, first + 300))} for first in (0, 1)]
for _ in range(2):
    outputs = llm.generate([*prompts, "some text"], SamplingParams(max_tokens=4))
    print([each.num_cached_tokens for each in outputs])
if "forward" in sys.argv:
    model(torch.arange(4)[None])
