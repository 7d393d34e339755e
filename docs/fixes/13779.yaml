version: 1
description: With DSA-CP, a graph's padding lies across two ranks of DeepSeek-V3.2.
model: sparse-tiny
device: a3
instances:
  server:
    args:
      max-num-seqs: 3
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 2048
      tensor-parallel-size: 2
      enable-expert-parallel: true
      speculative-config: {method: mtp, num_speculative_tokens: 3, enforce_eager: true}
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY, cudagraph_capture_sizes: [12]}
      additional-config: {enable_flashcomm1: true, enable_dsa_cp: true}
workload: {requests: 1, input_tokens: 300, output_tokens: 12}
