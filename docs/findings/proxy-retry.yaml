version: 1
description: A pull fails, and upstream's proxy asks decode again for blocks that prefill has freed.
target: 0.35.0rc1
runner: light
frontend: real
instances:
  prefill:
    args:
      max-model-len: 768
      num-gpu-blocks-override: 10
      kv-transfer-config:
        kv_connector: MooncakeConnectorV1
        kv_role: kv_producer
        kv_port: 36000
        kv_connector_extra_config: &sizes {prefill: {dp_size: 1, tp_size: 1}, decode: {dp_size: 1, tp_size: 1}}
  decode:
    args:
      max-model-len: 768
      kv-transfer-config:
        {kv_connector: MooncakeConnectorV1, kv_role: kv_consumer, kv_port: 36100, kv_connector_extra_config: *sizes}
workload:
  stream: false
  arrivals:
    - {at: 0, input_tokens: 472, output_tokens: 3}
    - {at: 0.005, input_tokens: 512, output_tokens: 6}
    - {at: 0.006, input_tokens: 385, output_tokens: 2}
faults: [{kind: transfer-error, nth: 1}]
expect: {0.35.0rc1: [wrong-kv]}
