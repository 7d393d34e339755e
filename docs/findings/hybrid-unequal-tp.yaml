version: 1
description: Decode lays the heads out anew, although one of its two pulls still runs.
target: 0.35.0rc1
model: qwen3-tiny
device: a3
instances:
  prefill:
    args:
      <<: &engine {max-model-len: 2048, max-num-batched-tokens: 1024, enforce-eager: true}
      tensor-parallel-size: 2
      kv-transfer-config:
        kv_connector: MooncakeHybridConnector
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 2}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    host: node1
    args:
      <<: *engine
      kv-transfer-config:
        {kv_connector: MooncakeHybridConnector, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1, input_tokens: 450, output_tokens: 2}
expect: {0.35.0rc1: [race, wrong-kv]}
