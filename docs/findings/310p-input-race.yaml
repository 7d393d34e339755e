version: 1
description: The 310P's model runner prepares a step while the copies of the last one may still wait.
target: 0.35.0rc1
model: qwen3-tiny
device: 310p3
instances:
  server:
    args: {dtype: float16, enforce-eager: true, max-model-len: 2048, max-num-seqs: 4, num-gpu-blocks-override: 256}
workload: {requests: 2, input_tokens: 300, output_tokens: 12}
expect: {0.35.0rc1: [race]}
