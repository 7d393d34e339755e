version: 1
description: Decode frees the weights that only a prefill needs, and its warm-up then runs a prefill.
target: 0.35.0rc1
model: deepseek-tiny-w4a8
device: a3
instances:
  prefill:
    args:
      <<: &engine {max-model-len: 2048, max-num-batched-tokens: 1024, quantization: ascend}
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    host: node1
    args:
      <<: *engine
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload: {requests: 1, input_tokens: 450, output_tokens: 2}
