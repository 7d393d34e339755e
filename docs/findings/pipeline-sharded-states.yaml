version: 1
description: The first pipeline stage hands on one rank's share of the tokens, and the second expects them all.
target: 0.35.0rc1
model: glm-5.2-w8a8
device: a3
scale: cut
instances:
  server:
    env: {VLLM_PP_LAYER_PARTITION: "41,37"}
    args:
      max-model-len: 2048
      max-num-seqs: 2
      enforce-eager: true
      quantization: ascend
      hf-overrides: {n_routed_experts: 16}
      tensor-parallel-size: 2
      pipeline-parallel-size: 2
      enable-expert-parallel: true
      additional-config: {enable_flashcomm1: true}
workload: {requests: 1, input_tokens: 300, output_tokens: 2}
expect: {0.35.0rc1: [crash]}
