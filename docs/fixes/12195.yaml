version: 1
description: Two eager data-parallel ranks have unequal batches, on model runner V2.
model: moe-tiny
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
      enforce-eager: true
workload: {requests: 1, input_tokens: 700, output_tokens: 4}
