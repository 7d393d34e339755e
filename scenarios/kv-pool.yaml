version: 1
description: Two instances share a prefix through a Mooncake pool. The second loads what the first stored.
instances:
  first:
    args:
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: "1"}
  second:
    args:
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: "2"}
workload:
  requests: 6
  input_tokens: [450, 700]
  output_tokens: 16
  shared_prefix_tokens: 384
  concurrency: 1
expect:
  0.12.0rc1: [race]
  default: []
