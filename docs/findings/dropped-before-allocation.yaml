version: 1
description: A request that decode drops before allocation strands prefill's blocks.
target: 0.25.1rc1
runner: real
seed: 21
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
  requests: 2
  arrivals:
  - {at: 0.0, input_tokens: 473, output_tokens: 6, shared_prefix_tokens: 256, prefix: 0}
  - {at: 0.01312, input_tokens: 339, output_tokens: 5, shared_prefix_tokens: 256, prefix: 0}
faults:
- {kind: abort, request: 1, during: handoff}
expect: {0.25.1rc1: [leak], 0.26.0rc1: []}
