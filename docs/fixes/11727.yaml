version: 1
description: Quantised experts run on model runner V2.
model: deepseek-tiny-w8a8
device: a3
instances:
  server:
    env: {VLLM_USE_V2_MODEL_RUNNER: "1"}
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      data-parallel-size: 2
      enable-expert-parallel: true
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY, cudagraph_capture_sizes: [4]}
      quantization: ascend
workload: {requests: 1, input_tokens: 2, output_tokens: 8}
