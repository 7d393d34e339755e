version: 1
description: Prefill hands its KV cache to decode through Mooncake.
instances:
  prefill:
    args:
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 1}
          decode: {dp_size: 1, tp_size: 1}
  decode:
    args:
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_consumer
        kv_port: 36100
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 1}
          decode: {dp_size: 1, tp_size: 1}
workload:
  requests: 8
  input_tokens: [300, 700]
  output_tokens: 16
