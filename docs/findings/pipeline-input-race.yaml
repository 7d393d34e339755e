version: 1
description: The first pipeline stage prepares a prompt's next chunk while the copies of the last one may still wait.
target: 0.26.0rc1
model: qwen3-tiny
instances:
  server:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 128
      num-gpu-blocks-override: 256
      pipeline-parallel-size: 2
      async-scheduling: false
      enforce-eager: true
workload: {requests: 1, input_tokens: 300, output_tokens: 2}
expect: {0.26.0rc1: [race], 0.35.0rc1: []}
