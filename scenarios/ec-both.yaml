version: 1
description: An instance that both stores and loads encoder outputs still needs a KV cache (vllm-ascend PR 13183).
target: 0.26.0rc1  # 0.35 rejects ec_both for a text-only model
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
expect:
  0.25.1rc1: [start]
  default: []
