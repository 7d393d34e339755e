version: 1
description: Decode goes on after a failed pull, as if the KV had arrived.
target: 0.35.0rc1
instances:
  prefill:
    args:
      <<: &engine {max-model-len: 2048, num-gpu-blocks-override: 32, enforce-eager: true}
      kv-transfer-config:
        kv_connector: MooncakeHybridConnector
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      <<: *engine
      kv-transfer-config:
        {kv_connector: MooncakeHybridConnector, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1, input_tokens: 450, output_tokens: 2}
faults:
- {kind: transfer-error, nth: 1}
expect: {0.35.0rc1: [wrong-kv]}
