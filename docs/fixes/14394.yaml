version: 1
description: A batch is smaller than its full graph, on model runner V2.
model: qwen3-tiny
device: a3
instances:
  server:
    env: {VLLM_USE_V2_MODEL_RUNNER: "1"}
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      compilation-config: {cudagraph_mode: FULL_DECODE_ONLY, cudagraph_capture_sizes: [4]}
workload: {requests: 2, input_tokens: 300, output_tokens: 8}
