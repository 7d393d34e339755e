version: 1
description: An instance that both stores and loads encoder outputs still needs a KV cache (vllm-ascend PR 13183).
model: qwen3-vl-tiny
instances:
  server:
    args:
      enforce-eager: true  # or graph capture would trip over the missing cache first
      ec-transfer-config:
        ec_connector: ECExampleConnector
        ec_role: ec_both
workload:
  requests: 4
  input_tokens: 300
  output_tokens: 8
  images: 1
expect:
  0.25.1rc1: [start]
  default: []
