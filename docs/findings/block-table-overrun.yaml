version: 1
description: A full batch in a FULL graph gets one more request as padding, for which the block table has no row.
model: qwen3-tiny
device: a3
instances:
  server:
    args:
      max-model-len: 2048
      max-num-seqs: 4
      num-gpu-blocks-override: 128
      compilation-config: {cudagraph_mode: FULL, cudagraph_capture_sizes: [512]}
workload: {requests: 4, input_tokens: 100, output_tokens: 4}
expect: {0.35.0rc1: []}  # It has a warning.
