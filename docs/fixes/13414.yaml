version: 1
description: Dynamic EPLB keeps a list of scales, for experts with MiniMax-M3's activation.
model: minimax-m3-w8a8
device: a3
scale: cut
instances:
  server:
    env: {DYNAMIC_EPLB: "true"}
    args:
      hf-overrides: {text_config: {num_hidden_layers: 5, num_local_experts: 8}}
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      tensor-parallel-size: 2
      enable-expert-parallel: true
      enforce-eager: true
      quantization: ascend
      additional-config:
        eplb_config: {dynamic_eplb: true, expert_heat_collection_interval: 40, algorithm_execution_interval: 20}
workload: {requests: 1, input_tokens: 300, output_tokens: 4}
