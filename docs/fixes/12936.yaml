version: 1
description: Fused MC2 gets a long prefill.
model: moe-tiny-w8a8
device: a3
instances:
  server:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      tensor-parallel-size: 2
      enable-expert-parallel: true
      enforce-eager: true
      quantization: ascend
      additional-config: {enable_fused_mc2: 1}
workload: {requests: 2, input_tokens: 900, output_tokens: 4}
