version: 1
description: A recurrent model's batch changes while the counts of accepted drafts are copied to the host.
target: 0.26.0rc1
model: hybrid-tiny
device: a3
instances:
  server:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      speculative-config: {method: mtp, num_speculative_tokens: 1}
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY, cudagraph_capture_sizes: [8]}
workload: {requests: 6, concurrency: 3, input_tokens: 40, output_tokens: [2, 16]}
expect: {0.26.0rc1: [race], 0.35.0rc1: []}
