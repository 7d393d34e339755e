version: 1
description: Dynamic EPLB moves experts.
model: moe-tiny-w8a8
device: a3
instances:
  server:
    env: {DYNAMIC_EPLB: "true"}
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      tensor-parallel-size: 2
      enable-expert-parallel: true
      enforce-eager: true
      quantization: ascend
      additional-config:
        eplb_config: {dynamic_eplb: true, expert_heat_collection_interval: 4, algorithm_execution_interval: 2, num_redundant_experts: 2}
workload: {requests: 2, input_tokens: 300, output_tokens: 24}
