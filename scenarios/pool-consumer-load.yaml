version: 1
description: Decode loads from the pool what prefill stored, so it needs a lookup client (vllm-ascend PR 4926).
target: 0.26.0rc1  # 0.35 renamed consumer_is_to_load to enable_lookup, and refuses the old name
instances:
  prefill:
    args:
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_producer
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: "1"}
  decode:
    args:
      enable-prefix-caching: false  # so that every hit comes from the pool
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_consumer
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: "2", consumer_is_to_load: true}
workload:
  requests: 4
  input_tokens: [450, 700]
  output_tokens: 16
  shared_prefix_tokens: 384
  concurrency: 1
expect:
  0.12.0rc1: [crash, race]
  default: []
