version: 1
description: A failed layerwise write is blamed on the wrong request.
target: 0.25.1rc1
runner: real
seed: 78
instances:
  prefill:
    args:
      kv-transfer-config:
        kv_connector: MooncakeLayerwiseConnector
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 1}
          decode: {dp_size: 1, tp_size: 1}
      enforce-eager: true
  decode:
    args:
      kv-transfer-config:
        kv_connector: MooncakeLayerwiseConnector
        kv_role: kv_consumer
        kv_port: 36100
        kv_connector_extra_config:
          prefill: {dp_size: 1, tp_size: 1}
          decode: {dp_size: 1, tp_size: 1}
workload:
  requests: 3
  arrivals:
  - {at: 0.0, input_tokens: 66, output_tokens: 6}
  - {at: 0.00286, input_tokens: 128, output_tokens: 4, shared_prefix_tokens: 128, prefix: 1}
  - {at: 0.00286, input_tokens: 128, output_tokens: 6, shared_prefix_tokens: 128, prefix: 1}
faults:
- {kind: transfer-error, nth: 7}
expect: {0.25.1rc1: [leak, wrong-kv], 0.26.0rc1: [leak]}
