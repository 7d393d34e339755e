version: 1
description: Blocks whose load failed are saved to the pool by another request.
target: 0.35.0rc1
runner: real
seed: 960
instances:
  first:
    args:
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: '1'}
  second:
    args:
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: '2'}
workload:
  arrivals:
  - {at: 0, input_tokens: 458, output_tokens: 4, shared_prefix_tokens: 384, via: [second]}
  - {at: 10, input_tokens: 469, output_tokens: 2, shared_prefix_tokens: 384, via: [first]}
  - {at: 10, input_tokens: 385, output_tokens: 3, shared_prefix_tokens: 384, via: [first]}
  - {at: 30, input_tokens: 513, output_tokens: 2, shared_prefix_tokens: 384, via: [first]}
faults:
- {kind: store-evict, nth: 1}
expect: {0.35.0rc1: [wrong-kv]}
