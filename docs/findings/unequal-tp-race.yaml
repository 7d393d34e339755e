version: 1
description: Decode lays heads out anew before all their pulls have ended.
target: 0.25.1rc1
runner: light
instances:
  prefill:
    args:
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 2}
          decode: {dp_size: 1, tp_size: 1}
      tensor-parallel-size: 2
  decode:
    args:
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_consumer
        kv_port: 36100
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 2}
          decode: {dp_size: 1, tp_size: 1}
workload:
  requests: 4
  arrivals:
  - {at: 0.0, input_tokens: 300, output_tokens: 4, shared_prefix_tokens: 270}
  - {at: 5.0, input_tokens: 300, output_tokens: 4, shared_prefix_tokens: 270}
  - {at: 10.0, input_tokens: 300, output_tokens: 4, shared_prefix_tokens: 270}
  - {at: 15.0, input_tokens: 300, output_tokens: 4, shared_prefix_tokens: 270}
expect: {0.25.1rc1: [wrong-kv], 0.26.0rc1: []}
