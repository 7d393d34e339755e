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
      max-model-len: 768
      num-gpu-blocks-override: 10
  second:
    args:
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: mooncake, lookup_rpc_port: '2'}
      max-model-len: 768
      num-gpu-blocks-override: 10
workload:
  requests: 5
  arrivals:
  - at: 0.0
    input_tokens: 458
    output_tokens: 4
    shared_prefix_tokens: 384
    prefix: 1
    via: [second]
  - at: 0.00883
    input_tokens: 469
    output_tokens: 2
    shared_prefix_tokens: 384
    prefix: 1
    via: [first]
  - at: 0.02357
    input_tokens: 385
    output_tokens: 3
    shared_prefix_tokens: 384
    prefix: 1
    via: [first]
  - at: 0.02694
    input_tokens: 448
    output_tokens: 5
    shared_prefix_tokens: 384
    prefix: 0
    via: [first]
  - at: 0.04294
    input_tokens: 513
    output_tokens: 2
    shared_prefix_tokens: 384
    prefix: 1
    via: [first]
faults:
- {kind: store-evict, nth: 1}
expect: {0.35.0rc1: [wrong-kv]}
