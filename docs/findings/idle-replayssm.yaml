version: 1
description: An idle rank's dummy batch is padded to more tokens than RecoverSSM allows for its one request.
model: hybrid-tiny
device: a3
instances:
  server:
    args:
      max-model-len: 2048
      max-num-seqs: 3
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 128
      data-parallel-size: 2
      enable-expert-parallel: true
      speculative-config: {method: mtp, num_speculative_tokens: 3}
      compilation-config: {cudagraph_capture_sizes: [12]}
      use-replayssm: true
workload: {requests: 1, input_tokens: 5, output_tokens: 1}
expect: {0.35.0rc1: [crash]}
