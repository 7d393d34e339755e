version: 1
description: Decode pulls only the first of a sparse model's caches.
target: 0.35.0rc1
model: sparse-tiny
device: a3
instances:
  prefill:
    args:
      <<: &engine {max-model-len: 2048, max-num-batched-tokens: 1024, enforce-eager: true}
      kv-transfer-config:
        kv_connector: MooncakeHybridConnector
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    host: node1
    args:
      <<: *engine
      kv-transfer-config:
        {kv_connector: MooncakeHybridConnector, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1, input_tokens: 450, output_tokens: 2}
expect: {0.35.0rc1: [wrong-kv]}
