version: 1
description: DeepSeek-V4.1's own FP8 checkpoint gets the general FP8 method, which leaves a grouped weight flat.
model: replayed-tiny
device: 950dt
instances:
  server:
    args: {max-model-len: 2048, max-num-seqs: 4, num-gpu-blocks-override: 2048, enforce-eager: true}
workload: {requests: 1, input_tokens: 300, output_tokens: 4}
expect: {0.35.0rc1: [kernel-input]}
