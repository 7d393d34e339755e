version: 1
description: A small model decodes a steady batch, so the host's work between steps shows (vllm-ascend PR 3677).
model: qwen2.5-0.5b
instances:
  server:
    args:
      max-model-len: 2048
      max-num-seqs: 4
workload:
  requests: 4
  input_tokens: 32
  output_tokens: 24
