version: 1
description: Two data-parallel ranks use balance scheduling.
model: moe-tiny
device: a3
instances:
  server:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      data-parallel-size: 2
      enable-expert-parallel: true
      enforce-eager: true
      additional-config: {enable_balance_scheduling: true}
workload: {requests: 2, input_tokens: 300, output_tokens: 8}
