version: 1
description: MemCache has no room for a layerwise save.
model: qwen3-tiny
device: a3
instances:
  first:
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      enforce-eager: true
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: memcache, use_layerwise: true}
  second:
    host: node1
    args:
      max-num-seqs: 4
      max-model-len: 2048
      max-num-batched-tokens: 1024
      num-gpu-blocks-override: 256
      enforce-eager: true
      kv-transfer-config:
        kv_connector: AscendStoreConnector
        kv_role: kv_both
        kv_connector_extra_config: {backend: memcache, use_layerwise: true}
workload: {requests: 4, input_tokens: 600, output_tokens: 4, shared_prefix_tokens: 512, rate: 1}
faults:
  - {kind: store-full, at: 0, seconds: 1.5}
