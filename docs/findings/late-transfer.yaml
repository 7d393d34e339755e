version: 1
description: A transfer that has timed out still lands, in another request's blocks.
target: 0.35.0rc1
runner: real
seed: 419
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
      max-model-len: 768
      num-gpu-blocks-override: 10
  decode:
    args:
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_consumer
        kv_port: 36100
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 1}
          decode: {dp_size: 1, tp_size: 1}
      max-model-len: 768
      num-gpu-blocks-override: 10
workload:
  requests: 3
  arrivals:
  - {at: 0.0, input_tokens: 385, output_tokens: 5, shared_prefix_tokens: 384, prefix: 2}
  - {at: 0.11585, input_tokens: 675, output_tokens: 4, shared_prefix_tokens: 384, prefix: 2}
  - {at: 90.13765, input_tokens: 739, output_tokens: 3, shared_prefix_tokens: 384, prefix: 2}
faults:
- {kind: transfer-delay, nth: 1, seconds: 30.048}
expect: {0.35.0rc1: [wrong-kv]}
