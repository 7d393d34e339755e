version: 1
description: Prefill keeps its cache in bfloat16 and decode in int8, so decode rejects each hand-off.
model: qwen3-tiny-w8a8c8
device: a3
instances:
  prefill:
    host: node0
    stage: prefill
    env: &env {VLLM_KV_CACHE_LAYOUT: HND}
    args:
      quantization: ascend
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
      quantization: ascend
      enforce-eager: true
      kv-transfer-config: {kv_connector: LayerwisePoolConnector, kv_role: kv_consumer, kv_connector_extra_config: *extra}
workload: {requests: 1}
expect: {0.35.0rc1: [request-error]}
