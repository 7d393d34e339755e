version: 1
description: DeepSeek-V4 with DSpark pads a batch for another data-parallel rank.
model: compressed-tiny
device: a3
instances:
  server:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 2048
      data-parallel-size: 2
      enable-expert-parallel: true
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY, cudagraph_capture_sizes: [24]}
      speculative-config: {method: dspark, num_speculative_tokens: 5, enforce_eager: true}
workload: {requests: 3, input_tokens: 300, output_tokens: 24}
