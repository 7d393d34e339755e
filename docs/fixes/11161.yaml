version: 1
description: Recurrent layers verify drafts.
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
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY, cudagraph_capture_sizes: [4]}
workload: {requests: 2, input_tokens: 300, output_tokens: 24}
budget: {d2h_copies: 3}
