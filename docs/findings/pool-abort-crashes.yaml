version: 1
description: An abort during an asynchronous load crashes the engine.
target: 0.26.0rc1
runner: real
seed: 60
instances:
  a:
    args:
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: '1', load_async: true}
  b:
    args:
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: '2', load_async: true}
workload:
  requests: 2
  arrivals:
  - at: 0.0
    input_tokens: 384
    output_tokens: 2
    shared_prefix_tokens: 384
    prefix: 0
    via: [b]
  - at: 0.00361
    input_tokens: 384
    output_tokens: 1
    shared_prefix_tokens: 384
    prefix: 0
    via: [b]
faults:
- {kind: abort, request: 1, during: kv-load}
expect: {0.26.0rc1: [crash], 0.35.0rc1: []}
