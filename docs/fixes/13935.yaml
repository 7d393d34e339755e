version: 1
description: DeepSeek-V4 with DSpark, on model runner V1.
model: compressed-tiny
device: a3
instances:
  server:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 2048
      tensor-parallel-size: 2
      enable-expert-parallel: true
      enforce-eager: true
      speculative-config: {method: dspark, num_speculative_tokens: 5}
workload: {requests: 2, input_tokens: 300, output_tokens: 8}
