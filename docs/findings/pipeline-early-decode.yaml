version: 1
description: A pipeline schedules a request's first decode step before the token for it is known.
target: 0.28.0rc1
model: qwen3-tiny
instances:
  server:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 128
      num-gpu-blocks-override: 256
      pipeline-parallel-size: 2
      enforce-eager: true
workload: {requests: 2, concurrency: 1, input_tokens: 500, output_tokens: 12}
expect: {0.28.0rc1: [wrong-kv], 0.35.0rc1: []}
