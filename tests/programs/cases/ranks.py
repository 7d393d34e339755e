"""This script starts itself with torchrun. Each rank then has its own engine core."""

import os
import subprocess

from vllm import LLM, SamplingParams

if "RANK" not in os.environ:
    subprocess.run(["torchrun", "--nproc-per-node=2", __file__], check=True)
else:
    settings = {"distributed_executor_backend": "external_launcher", "enforce_eager": True, "max_model_len": 256}
    llm = LLM("qwen3-tiny", tensor_parallel_size=2, seed=1, **settings)
    [output] = llm.generate("Count to three", SamplingParams(max_tokens=4), use_tqdm=False)
    print(f"rank {os.environ['RANK']} has {len(output.outputs[0].token_ids)} tokens")
