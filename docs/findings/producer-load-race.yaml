version: 1
description: A producer loads from the pool into a block that the last step of an aborted request still writes.
model: qwen3-tiny
device: a3
instances:
  first:
    args:
      enforce-eager: true
      num-gpu-blocks-override: 128
      max-model-len: 2048
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: &extra {backend: memcache, use_layerwise: true}
  second:
    host: node1
    args:
      enforce-eager: true
      num-gpu-blocks-override: 128
      max-model-len: 2048
      max-num-seqs: 1
      kv-transfer-config: {kv_connector: AscendStoreConnector, kv_role: kv_producer, kv_connector_extra_config: *extra}
workload:
  arrivals:
    - {at: 0, input_tokens: 400, output_tokens: 4, shared_prefix_tokens: 128, via: [first]}
    - {at: 1, input_tokens: 100, output_tokens: 8, via: [second]}
    - {at: 1.001, input_tokens: 250, output_tokens: 4, shared_prefix_tokens: 128, via: [second]}
faults: [{kind: abort, request: 1, during: decode}]
expect: {0.35.0rc1: [race]}
