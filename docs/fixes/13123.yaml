version: 1
description: A graph's dummy batch does not divide evenly among its requests, on model runner V2.
instances:
  server:
    env: {VLLM_USE_V2_MODEL_RUNNER: "1"}
    args:
      max-num-seqs: 256
      max-model-len: 128
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      compilation-config: {cudagraph_mode: FULL, cudagraph_capture_sizes: [8, 504]}
workload: {requests: 2, input_tokens: 4, output_tokens: 4}
