version: 1
description: EPLB does not know the experts of DeepSeek-V4.1's drafter, and so their router raises.
model: replayed-tiny
device: a3
instances:
  server:
    args:
      max-model-len: 1024
      max-num-seqs: 2
      enforce-eager: true
      tensor-parallel-size: 2
      enable-expert-parallel: true
      enable-eplb: true
      speculative-config: {method: dspark, num_speculative_tokens: 5}
workload: {requests: 1, input_tokens: 100, output_tokens: 4}
expect: {0.35.0rc1: [start]}
