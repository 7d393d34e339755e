version: 1
description: An abort hides a failed load, whose blocks stay in the prefix cache.
target: 0.35.0rc1
runner: real
seed: 367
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
  - {at: 0, input_tokens: 352, output_tokens: 3, shared_prefix_tokens: 256, via: [first]}
  - {at: 10, input_tokens: 363, output_tokens: 2, shared_prefix_tokens: 256, via: [second]}
  - {at: 20, input_tokens: 382, output_tokens: 4, shared_prefix_tokens: 256, via: [second]}
faults:
- {kind: abort, request: 1, during: kv-load}
- {kind: store-error, nth: 1}
expect: {0.35.0rc1: [wrong-kv]}
