version: 1
description: Prefill crashes when the pool has no room for the end of a prompt.
model: qwen3-tiny
device: a3
instances:
  prefill:
    host: node0
    stage: prefill
    env: &env {VLLM_KV_CACHE_LAYOUT: HND}
    args:
      enforce-eager: true
      kv-transfer-config:
        kv_connector: LayerwisePoolConnector
        kv_role: kv_producer
        kv_connector_extra_config: &extra {backend: memcache, use_layerwise: true, cache_prefix: any}
  decode:
    host: node1
    stage: decode
    env: *env
    args:
      enforce-eager: true
      kv-transfer-config: {kv_connector: LayerwisePoolConnector, kv_role: kv_consumer, kv_connector_extra_config: *extra}
workload: {requests: 1, input_tokens: 300}
faults: [{kind: store-full, at: 0, seconds: 1}]
expect: {0.35.0rc1: [crash]}
